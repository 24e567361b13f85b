"""Values that a CPU kernel refuses, and on which CUDA's kernel hits a device-side assert."""

import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samedevice.pytorch import incidents, program_stack
from samedevice.pytorch.cuda.api.devices import cuda_error
from samedevice.pytorch.engine.operator_call import OperatorCall
from samedevice.pytorch.engine.stand_ins.invocation import overload
from samedevice.pytorch.engine.stand_ins.registry import as_operator
from samedevice.pytorch.incidents import DeviceAssert


class Bounds(NamedTuple):
    """Values that must lie from `lowest` to `highest`, and what a message calls one of them."""

    noun: str
    values: Tensor
    lowest: int
    highest: int
    extent: str = ""  # what gives the bounds, for indices

    def outside(self) -> Tensor:
        """The values that are out of range."""
        values = self.values if self.values.is_floating_point() else self.values.long()
        return values[~((self.lowest <= values) & (values <= self.highest))]


def _indices(noun: str, values: Tensor, size: int, extent: str, *, wrap: bool = False) -> Iterator[Bounds]:
    if size:  # the host refuses to index an empty dimension
        yield Bounds(noun, values, -size if wrap else 0, size - 1, extent)


def _along(tensor: Tensor, dim: int, index: Tensor, *, wrap: bool = False) -> Iterator[Bounds]:
    size = tensor.size(dim) if tensor.dim() else 1
    return _indices("index", index, size, f"dimension {dim} of shape {list(tensor.shape)}", wrap=wrap)


def _flat(index: Tensor, size: int, *, wrap: bool = False) -> Iterator[Bounds]:
    return _indices("index", index, size, f"{size} elements", wrap=wrap)


def _advanced(call: Any) -> Iterator[Bounds]:
    dim = 0
    for index in call.indices:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        if index is not None and not is_mask:
            yield from _along(call.self, dim, index, wrap=True)
        dim += index.dim() if is_mask else 1


def _classes(scores: Tensor, target: Tensor, ignored: int | None = None) -> Iterator[Bounds]:
    counted = target if ignored is None else target[target != ignored]
    size = scores.size(1 if scores.dim() > 1 else 0)
    return _indices("target", counted, size, f"{size} classes")


_ALONG_DIM = "index_select gather scatter scatter_add scatter_reduce index_add index_copy index_reduce"

# By family: the bounds that CUDA's kernel asserts, from the call's arguments by name.
_BOUNDS: dict[str, Callable[[Any], Any]] = {
    family: bounds
    for families, bounds in {
        _ALONG_DIM: lambda args: _along(args.self, args.dim, args.index),
        "index_fill": lambda args: _along(args.self, args.dim, args.index, wrap=True),
        "index _index_put_impl": _advanced,
        "take put": lambda args: _flat(args.index, args.self.numel(), wrap=True),
        "_embedding_bag _embedding_bag_forward_only": lambda args: _along(args.weight, 0, args.indices),
        "embedding_renorm": lambda args: _along(args.self, 0, args.indices, wrap=True),
        "max_unpool2d max_unpool3d": lambda args: _flat(args.indices, math.prod(args.output_size)),
        "nll_loss_forward nll_loss2d_forward": lambda args: _classes(
            args.self, args.target, args.ignore_index
        ),
        "multi_margin_loss": lambda args: _classes(args.self, args.target),
        "multilabel_margin_loss_forward": lambda args: _classes(args.self, args.target, -1),
        "binary_cross_entropy": lambda args: [
            Bounds("input", args.self, 0, 1),
            Bounds("target", args.target, 0, 1),
        ],
        "bernoulli": lambda args: [Bounds("probability", getattr(args, "p", args.self), 0, 1)],
    }.items()
    for family in families.split()
}

_ABOUT_VALUES = re.compile(
    r"(?<!Dimension )out of (range|bounds|DATA bounds)|valid range|found idx|invalid max index"
    r"|between 0 and 1|p_in >= 0"
)

# By family: failures whose own words say enough.
_ASSERTED = {
    "multinomial": "probability tensor contains|invalid multinomial distribution",
    "masked_scatter": "Number of elements of source",
    "_assert_async": "^(?!Boolean value of Tensor)",
}


def has_bounds(family: str) -> bool:
    return family in _BOUNDS


def bounds_of(family: str, arguments: Mapping[str, Any]) -> list[Bounds]:
    """What CUDA's kernel asserts of the tensors among a call's arguments, which are given by name."""
    return [each for each in _BOUNDS[family](SimpleNamespace(**arguments)) if isinstance(each.values, Tensor)]


def is_about_values(family: str, message: str) -> bool:
    """Whether a CPU kernel's error is for values on which CUDA's kernel would assert."""
    if family in _BOUNDS:
        return bool(_ABOUT_VALUES.search(message))
    return family in _ASSERTED and bool(re.search(_ASSERTED[family], message))


def after_kernel_failure(call: OperatorCall, message: str) -> str | Exception | None:
    """The assert that CUDA would hit, or a stand-in that looks for the bad value and then raises it."""
    if call.key != "CUDA" or not is_about_values(call.family, message):
        return None
    if has_bounds(call.family):
        return as_operator(call.operator, _searching(call.operator, call.family))
    return _error_for(DeviceAssert(call.operator, message.partition("\n")[0], program_stack.places()))


@functools.cache
def _searching(operator: str, family: str) -> Callable[..., Any]:
    """A stand-in that checks the bounds which the operator's kernel asserts."""
    function = overload(operator)
    names = [argument.name for argument in function._schema.arguments]

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        for bounds in bounds_of(family, dict(zip(names, args, strict=False)) | kwargs):
            if error := _violation(operator, bounds):
                raise error
        return function(*args, **kwargs)  # the host's own error, once more

    return stand_in


def _violation(operator: str, bounds: Bounds) -> Exception | None:
    noun, values, lowest, highest, extent = bounds
    bad = bounds.outside()
    if not bad.numel():
        return None
    first = bad[0].item()
    what = f"{noun} {first} is out of range for {extent}" if extent else f"{noun} {first:.9g} is out of range"
    complaint = f"{what}: it must be from {lowest} to {highest}"
    stack = program_stack.places()
    return _error_for(DeviceAssert(operator, complaint, stack, bool(extent), bad.numel(), values.numel()))


def _error_for(incident: DeviceAssert) -> Exception:
    error = cuda_error(f"device-side assert triggered\n{incident.operator}: {incident.complaint}")
    incidents.remember(error, incident)
    return error
