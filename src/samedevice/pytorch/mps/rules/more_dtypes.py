"""Dtypes that MPS's kernels take and the CPU's do not. PyTorch's tables for MPS list them."""

import functools
import re
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from samedevice.pytorch import releases
from samedevice.pytorch.engine.dtype_groups import COMPLEX, INTEGERS
from samedevice.pytorch.engine.operator_call import OperatorCall, family_of
from samedevice.pytorch.engine.stand_ins import precision
from samedevice.pytorch.engine.stand_ins.invocation import Invocation, Kernel, overload
from samedevice.pytorch.engine.stand_ins.registry import stand_in_for, wraps
from samedevice.pytorch.mps.rules import listed

_ANY, _SHORT = INTEGERS | {"Bool"}, INTEGERS - {"Long"} | {"Bool"}
# By family, the whole numbers that it takes.
_WHOLE_NUMBERS = {
    family: dtypes
    for families, dtypes in (
        ("dot vdot ceil floor trunc fmod remainder floor_divide pow lerp trace median nanmedian", _ANY),
        ("relu threshold nll_loss_forward nll_loss2d_forward", _ANY),
        ("reflection_pad1d reflection_pad2d reflection_pad3d", _ANY),
        ("replication_pad1d replication_pad2d replication_pad3d", _ANY),
        ("avg_pool2d avg_pool3d adaptive_max_pool2d max_pool2d_with_indices max_pool3d_with_indices", _ANY),
        ("max_pool2d_with_indices_backward max_unpool2d max_unpool3d", _ANY),
        ("glu silu mish softplus huber_loss", _SHORT),
        ("log_sigmoid_forward native_batch_norm", _SHORT if releases.MPS_NORMALIZES_INTEGERS else ()),
        ("round histc", INTEGERS),
    )
    for family in families.split()
}
_TAKE_HALF_PRECISION = ("special_", "linalg_householder_product")  # besides those that CUDA takes it for
_LACKS_WHOLE_NUMBERS = re.compile(r"not implemented for '(Bool|Byte|Char|Short|Int|Long)'|Boolean inputs not")
_LACKS_HALF_PRECISION = re.compile(r"not implemented for '(Half|BFloat16)'")


def after_kernel_failure(call: OperatorCall, message: str) -> str | None:
    """If the CPU's kernel failed for want of such a dtype, a stand-in that computes in a wider one."""
    if call.family.startswith(_TAKE_HALF_PRECISION) and _LACKS_HALF_PRECISION.search(message):
        return stand_in_for(call, precision.widened(call.operator))
    writes = any(tensor.written for tensor in call.tensors)
    takes_dtype = call.tensors and call.tensors[0].dtype in _WHOLE_NUMBERS.get(call.family, ())
    if takes_dtype and not writes and _LACKS_WHOLE_NUMBERS.search(message):
        return stand_in_for(call, _in_doubles(call.operator))
    return precision.widened_stand_in(call, message)


@wraps(
    "std", "var", keys=("MPS",), when=lambda call: call.tensors[0].dtype in COMPLEX and "out" not in call.name
)
def _spread_of_complex_numbers(call: Invocation) -> Tensor:
    """MPS gives it in the input's dtype, for which autograd then has no rule."""
    result = call.run()
    return result.to(call.self.dtype) if listed.fails(family_of(call.operator), "ComplexFloat") else result


@functools.cache
def _in_doubles(operator: str) -> Kernel:
    """The operator, computed in float64, with its results in the dtype of its first tensor."""
    positions = ("indices", "target") if "nll_loss" in operator else ("indices",)

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        call = Invocation(operator, overload(operator), args, kwargs)
        values = {
            name: given
            for name, given in call.arguments.items()
            if isinstance(given, Tensor) and name not in positions
        }
        dtype = next(given.dtype for given in args if isinstance(given, Tensor))
        results = call.run(**{name: given.double() for name, given in values.items()})
        return tree_map_only(
            Tensor, lambda each: each.to(dtype) if each.dtype == torch.double else each, results
        )

    return stand_in
