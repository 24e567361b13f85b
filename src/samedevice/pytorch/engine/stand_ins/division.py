"""Integer division by zero, which stops the CPU's kernel and gives some number on a GPU."""

import functools
from typing import Any

import torch

from samedevice.pytorch.engine.operator_call import OperatorCall
from samedevice.pytorch.engine.stand_ins.invocation import Invocation, Kernel, overload
from samedevice.pytorch.engine.stand_ins.registry import stand_in_for

_DIVISIONS = ("div", "floor_divide", "remainder", "fmod")


def after_kernel_failure(call: OperatorCall, message: str) -> str | None:
    if call.family in _DIVISIONS and call.key == "CUDA" and message.startswith("ZeroDivisionError"):
        return stand_in_for(call, _tolerating_zero(call.operator))
    return None


@functools.cache
def _tolerating_zero(operator: str) -> Kernel:
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        call = Invocation(operator, overload(operator), args, kwargs)
        divisor = torch.as_tensor(call.other, device="cpu")
        is_zero = divisor == 0
        result = call.run(other=divisor.masked_fill(is_zero, 1))
        # CUDA does not say which number. PyTorch's tests find every bit set, for most dtypes.
        return result.masked_fill_(is_zero, 255 if result.dtype == torch.uint8 else -1)

    return stand_in
