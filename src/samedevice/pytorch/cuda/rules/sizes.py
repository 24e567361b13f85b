"""Sizes that are too great for a CUDA kernel, although the tensors fit in memory."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from samedevice.pytorch.engine.operator_call import OperatorCall, Refused, family_of
from samedevice.pytorch.engine.stand_ins.invocation import Invocation, overload
from samedevice.pytorch.engine.stand_ins.registry import checks

_MOST_DIMS = 25
_TOO_MANY_DIMS = f"tensor has too many (>{_MOST_DIMS}) dims"
# These count every dimension, even one with a single element.
_COUNTING_ALL_DIMS = {
    "index_select": f"Tensor too large or too many (> {_MOST_DIMS}) dimensions",
    "index_add": _TOO_MANY_DIMS,
    "kthvalue": f"cannot operate on more than {_MOST_DIMS} dimensions",
    "topk": "input tensor has too many dimensions",
    "sort": "value tensor has too many dimensions",
}

_SHARED_MEMORY = 48 * 2**10  # of a block, on every card
_WARP = 32
_ROWS_IN_BACKWARD = 8


def _has_many_dims(call: OperatorCall) -> bool:
    return any(tensor.many_dims for tensor in call.tensors) and not call.spans_devices


@checks(*_COUNTING_ALL_DIMS, when=_has_many_dims)
def _refuse_many_dims(call: Invocation) -> None:
    raise Refused(_COUNTING_ALL_DIMS[family_of(call.operator)])


def _is_elementwise(call: OperatorCall) -> bool:
    return call.family == "copy" or torch.Tag.pointwise in overload(call.operator).tags


@checks(when=lambda call: _has_many_dims(call) and _is_elementwise(call))
def _check_merged_dims(call: Invocation) -> None:
    """Programs that simulate quantum circuits meet this, with one dimension for each qubit."""
    tensors = [value for value in call.arguments.values() if isinstance(value, Tensor)]
    if _dims_after_merging(torch.broadcast_tensors(*tensors)) > _MOST_DIMS:
        raise Refused(_TOO_MANY_DIMS)


def _dims_after_merging(tensors: Sequence[Tensor]) -> int:
    """An elementwise kernel takes two dimensions as one if they are neighbours in every tensor's memory."""
    sizes = tensors[0].shape
    dims = [dim for dim, size in enumerate(sizes) if size > 1]
    merges = sum(
        all(tensor.stride(inner) * sizes[inner] == tensor.stride(outer) for tensor in tensors)
        for inner, outer in itertools.permutations(dims, 2)
    )
    return len(dims) - merges


def _taps(call: Invocation, inputs: int, outputs: int, factor: float | None) -> int:
    """How many input pixels along one axis go into an output pixel."""
    if call.align_corners:
        scale = (inputs - 1) / (outputs - 1) if outputs > 1 else 0
    else:
        scale = 1 / factor if factor else inputs / outputs
    radius = 2 if "bicubic" in call.operator else 1
    return 1 + 2 * math.ceil(radius * max(scale, 1))


@checks(*(f"_upsample_{kind}2d_aa{way}" for kind in ("bilinear", "bicubic") for way in ("", "_backward")))
def _check_antialiasing(call: Invocation) -> None:
    """The kernel keeps its filter's weights in shared memory, and a great reduction has too many."""
    is_backward = "grad_output" in call.arguments
    tensor, shape = (call.grad_output, call.input_size) if is_backward else (call.self, call.self.shape)
    if len(shape) != 4 or len(call.output_size) != 2 or min(call.output_size) < 1:
        return
    down = _taps(call, shape[2], call.output_size[0], call.scales_h)
    across = _taps(call, shape[3], call.output_size[1], call.scales_w)
    needed = (
        across * _WARP + down * (_ROWS_IN_BACKWARD if is_backward else _WARP + 1)
    ) * tensor.element_size()
    if needed > _SHARED_MEMORY:
        raise Refused(
            "Provided interpolation parameters can not be handled with current algorithm implementation. "
            f"Please reduce the scale factor. Too much shared memory required: {needed} vs {_SHARED_MEMORY}"
        )
