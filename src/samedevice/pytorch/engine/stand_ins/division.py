"""Integer division by zero, which stops the CPU's kernel and gives some number on a GPU."""

import functools
from typing import Any

import torch

from samedevice.pytorch.engine.dtype_groups import INTEGERS
from samedevice.pytorch.engine.operator_call import OperatorCall
from samedevice.pytorch.engine.stand_ins.invocation import Invocation, Kernel, overload
from samedevice.pytorch.engine.stand_ins.registry import ANY_GPU, stand_in_for, wraps

_DIVISIONS = ("div", "floor_divide", "remainder", "fmod")


def _writes_integers(call: OperatorCall) -> bool:
    """Such a call cannot be made again after a failure, as it may have changed part of its dividend."""
    writes = any(tensor.written for tensor in call.tensors)
    return writes and all(tensor.dtype in INTEGERS for tensor in call.tensors)


@wraps(*_DIVISIONS, keys=ANY_GPU, when=_writes_integers)
def _tolerating_zero(call: Invocation) -> Any:
    divisor = torch.as_tensor(call.other, device="cpu")
    is_zero = divisor == 0
    result = call.run(other=divisor.masked_fill(is_zero, 1))
    # CUDA does not say which number. PyTorch's tests find every bit set, for most dtypes.
    return result.masked_fill_(is_zero, 255 if result.dtype == torch.uint8 else -1)


def after_kernel_failure(call: OperatorCall, message: str) -> str | None:
    if call.family in _DIVISIONS and call.is_dense and message.startswith("ZeroDivisionError"):
        return stand_in_for(call, _second_try(call.operator))
    return None


@functools.cache
def _second_try(operator: str) -> Kernel:
    return lambda *args, **kwargs: _tolerating_zero(Invocation(operator, overload(operator), args, kwargs))
