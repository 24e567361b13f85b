"""The shapes, dtypes and layouts of a call's results, as tensors on the meta device."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from samedevice.pytorch.quick import core, miniatures
from samedevice.pytorch.quick.cpu_call import CpuCall

_MASKS = (torch.bool, torch.uint8)
_MOST_COUNTED = 2**24  # elements of a mask


def depend_on_values(call: CpuCall) -> bool:
    if call.family == "index":
        return any(index is not None and index.dtype in _MASKS for index in call.named["indices"])
    return call.family == "masked_select"


def results_of(call: CpuCall) -> list[Any]:
    """One item for each thing that the call returns. Raises an error if they cannot be known."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if call.family in _OWN_RULES:
            return _OWN_RULES[call.family](call)
        try:
            results = call.changed(_without_data).run()
        except NotImplementedError:
            if call.schema.returns and not call.operator.partition(".")[0].endswith("_"):
                raise
            return [_without_data(call.named["self"]) for _ in call.schema.returns]  # it works in place
        return _laid_out_as_on_cpu(call, results)


def _without_data(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")


def _laid_out_as_on_cpu(call: CpuCall, results: list[Any]) -> list[Any]:
    if call.schema.is_mutable or not isinstance(models := miniatures.run(call), list):
        return results
    return [_like(result, model) for result, model in zip(results, models, strict=True)]


def _like(result: Any, model: Any) -> Any:
    """`result`, with the dtype and the order in memory of its miniature."""
    if not (isinstance(result, Tensor) and isinstance(model, Tensor) and result.dim() == model.dim()):
        return result
    if not model.numel() and result.numel():
        return torch.empty(model.shape, dtype=model.dtype, device="meta") if model.dim() == 1 else result
    order = miniatures.order_in_memory(model)
    long_ones = [dim for dim in miniatures.order_in_memory(result) if result.size(dim) > 1]
    # A miniature cannot tell where a dimension lies that has shrunk to a single element.
    if [dim for dim in order if result.size(dim) > 1] == long_ones or any(
        model.size(dim) < 2 for dim in long_ones
    ):
        return torch.empty_strided(result.shape, result.stride(), dtype=model.dtype, device="meta")
    return torch.empty_permuted(result.shape, order, dtype=model.dtype, device="meta")


def _convolution_format(image: Tensor, weight: Tensor) -> torch.memory_format:
    formats = {suggest_memory_format(_without_data(tensor)) for tensor in (image, weight)}
    return next(iter(formats - {torch.contiguous_format}), torch.contiguous_format)


def _convolution(call: CpuCall) -> list[Any]:
    arguments = list(call.changed(_without_data).named.values())
    image, weight = arguments[:2]
    result = torch.ops.aten.convolution(*arguments[:9])
    channels = weight.size(0) if call.named["transposed"] else weight.size(1) * call.named["groups"]
    if image.dim() != weight.dim() or image.size(1) != channels:
        raise ValueError("the image does not fit the weight")
    return [torch.empty_like(result, memory_format=_convolution_format(image, weight))]


def _convolution_backward(call: CpuCall) -> list[Any]:
    gradient, image, weight = list(call.changed(_without_data).named.values())[:3]
    layout = _convolution_format(image, weight)
    results = [torch.empty_like(tensor, memory_format=layout) for tensor in (image, weight)]
    results.append(weight.new_empty(gradient.size(1)))
    return [each if wanted else None for each, wanted in zip(results, call.named["output_mask"], strict=True)]


def _count(mask: Tensor) -> int:
    """How many elements a mask selects. Of one that has no values, say a half."""
    if core.is_real(mask._cdata) or mask.numel() <= _MOST_COUNTED:
        return int(mask.count_nonzero())
    return mask.numel() // 2


def _index(call: CpuCall) -> list[Any]:
    indices: list[Tensor | None] = []
    for index in call.named["indices"]:
        if index is not None and index.dtype in _MASKS:
            if index.shape != call.named["self"].shape[len(indices) : len(indices) + index.dim()]:
                raise IndexError("the mask does not fit the tensor")
            indices += [torch.empty(_count(index), dtype=torch.long, device="meta")] * index.dim()
        else:
            indices.append(index)
    return call._replace(named=call.named | {"indices": indices}).changed(_without_data).run()


def _masked_select(call: CpuCall) -> list[Any]:
    tensor, mask = call.named["self"], call.named["mask"]
    repeats = torch.broadcast_shapes(tensor.shape, mask.shape).numel() // max(mask.numel(), 1)
    return [_without_data(tensor).new_empty(_count(mask) * repeats)]


# By family, those for which torch has no meta kernel, or one that differs from the CPU's.
_OWN_RULES: dict[str, Callable[[CpuCall], list[Any]]] = {
    "_convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "index": _index,
    "masked_select": _masked_select,
}
