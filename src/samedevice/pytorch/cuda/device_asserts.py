"""Values that a CPU kernel refuses, and on which CUDA's kernel hits a device-side assert."""

import functools
import math
import re
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samedevice.model.codes import Code
from samedevice.model.findings import Finding, note
from samedevice.pytorch import incidents
from samedevice.pytorch.cuda.api.devices import cuda_error
from samedevice.pytorch.engine.operator_call import Call
from samedevice.pytorch.engine.stand_ins.registry import as_operator, overload
from samedevice.pytorch.observe import line_numbers


class _Bounds(NamedTuple):
    noun: str
    values: Tensor
    lowest: int
    highest: int
    extent: str = ""  # what gives the bounds, for indices


def _indices(noun: str, values: Tensor, size: int, extent: str, *, wrap: bool = False) -> Iterator[_Bounds]:
    if size:  # the host refuses to index an empty dimension
        yield _Bounds(noun, values, -size if wrap else 0, size - 1, extent)


def _along(tensor: Tensor, dim: int, index: Tensor, *, wrap: bool = False) -> Iterator[_Bounds]:
    size = tensor.size(dim) if tensor.dim() else 1
    return _indices("index", index, size, f"dimension {dim} of shape {list(tensor.shape)}", wrap=wrap)


def _flat(index: Tensor, size: int, *, wrap: bool = False) -> Iterator[_Bounds]:
    return _indices("index", index, size, f"{size} elements", wrap=wrap)


def _advanced(call: Any) -> Iterator[_Bounds]:
    dim = 0
    for index in call.indices:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        if index is not None and not is_mask:
            yield from _along(call.self, dim, index, wrap=True)
        dim += index.dim() if is_mask else 1


def _classes(scores: Tensor, target: Tensor, ignored: int | None = None) -> Iterator[_Bounds]:
    counted = target if ignored is None else target[target != ignored]
    size = scores.size(1 if scores.dim() > 1 else 0)
    return _indices("target", counted, size, f"{size} classes")


_ALONG_DIM = "index_select gather scatter scatter_add scatter_reduce index_add index_copy index_reduce"

# By family: the bounds that CUDA's kernel asserts, from the call's arguments by name.
_BOUNDS: dict[str, Callable[[Any], Any]] = {
    family: bounds
    for families, bounds in {
        _ALONG_DIM: lambda c: _along(c.self, c.dim, c.index),
        "index_fill": lambda c: _along(c.self, c.dim, c.index, wrap=True),
        "index _index_put_impl": _advanced,
        "take put": lambda c: _flat(c.index, c.self.numel(), wrap=True),
        "_embedding_bag _embedding_bag_forward_only": lambda c: _along(c.weight, 0, c.indices),
        "embedding_renorm": lambda c: _along(c.self, 0, c.indices, wrap=True),
        "max_unpool2d max_unpool3d": lambda c: _flat(c.indices, math.prod(c.output_size)),
        "nll_loss_forward nll_loss2d_forward": lambda c: _classes(c.self, c.target, c.ignore_index),
        "multi_margin_loss": lambda c: _classes(c.self, c.target),
        "multilabel_margin_loss_forward": lambda c: _classes(c.self, c.target, -1),
        "binary_cross_entropy": lambda c: [_Bounds("input", c.self, 0, 1), _Bounds("target", c.target, 0, 1)],
        "bernoulli": lambda c: [_Bounds("probability", getattr(c, "p", c.self), 0, 1)],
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


def after_kernel_failure(call: Call, message: str) -> str | Exception | None:
    if call.key != "CUDA":
        return None
    if call.family in _BOUNDS and _ABOUT_VALUES.search(message):
        return as_operator(call.operator, _searching(call.operator, call.family))
    if call.family in _ASSERTED and re.search(_ASSERTED[call.family], message):
        return _assert(Code.DEVICE_ASSERT, call.operator, message.partition("\n")[0])
    return None


@functools.cache
def _searching(operator: str, family: str) -> Callable[..., Any]:
    function = overload(operator)
    names = [argument.name for argument in function._schema.arguments]

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        for bounds in _BOUNDS[family](SimpleNamespace(**dict(zip(names, args, strict=False)), **kwargs)):
            if isinstance(bounds.values, Tensor) and (error := _violation(operator, bounds)):
                raise error
        return function(*args, **kwargs)  # the host's own error, once more

    return stand_in


def _violation(operator: str, bounds: _Bounds) -> Exception | None:
    noun, values, lowest, highest, extent = bounds
    values = values if values.is_floating_point() else values.long()
    bad = values[~((lowest <= values) & (values <= highest))]
    if not bad.numel():
        return None
    limits = f"it must be from {lowest} to {highest}"
    first = bad[0].item()
    message = (
        f"{noun} {first} is out of range for {extent}: {limits}"
        if extent
        else f"{noun} {first:.9g} is out of range: {limits}"
    )
    others = f"{bad.numel():,} of the {values.numel():,} values are out of range" if bad.numel() > 1 else None
    return _assert(Code.INDEX_OUT_OF_RANGE if extent else Code.DEVICE_ASSERT, operator, message, others)


def _assert(code: str, operator: str, message: str, remark: str | None = None) -> Exception:
    stack = line_numbers.stack()

    def explain(_error: BaseException) -> Finding:
        finding = Finding(code, message, stack, operator=operator)
        finding.cause = next((place for place in reversed(stack) if place.user), None)
        finding.cause_text = "it is the failing line, although a GPU would report it at a later one"
        finding.remarks = [note(remark)] if remark else []
        return finding

    return incidents.remember(cuda_error(f"device-side assert triggered\n{operator}: {message}"), explain)
