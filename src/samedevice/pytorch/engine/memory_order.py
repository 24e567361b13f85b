"""The order of a tensor's dimensions in memory, which decides whether `view` works on it."""

import sys
from collections.abc import Sequence

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from samedevice.pytorch import engine_errors, incidents
from samedevice.runtime import stacks
from samedevice.runtime.stacks import Position


def order_of(tensor: Tensor) -> list[int]:
    """The dimensions of a new tensor that is made like this one, from the outermost."""
    strides = torch.empty_like(tensor, device="meta").stride()
    return sorted(range(tensor.dim()), key=lambda dim: -strides[dim])


def in_order(tensor: Tensor, order: Sequence[int]) -> Tensor:
    """The same values, without gaps and in that order. It is the tensor itself if they lie so already."""
    if tensor.permute(order).is_contiguous():
        return tensor
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device).copy_(tensor)


def in_order_of(model: Tensor, tensor: Tensor) -> Tensor:
    if tensor.stride() == model.stride() and tensor.shape == model.shape:
        return tensor
    return in_order(tensor, order_of(model))


def format_of(tensor: Tensor) -> torch.memory_format:
    """Channels-last if the tensor's strides are like that, and otherwise contiguous."""
    return suggest_memory_format(tensor)


def in_format(tensor: Tensor, memory_format: torch.memory_format) -> Tensor:
    """With that format's exact strides, since even a single element's decides the next result's format."""
    strides = torch.empty(tensor.shape, device="meta", memory_format=memory_format).stride()
    if tensor.stride() == strides:
        return tensor
    return tensor.contiguous(memory_format=memory_format).as_strided(tensor.shape, strides)


def noting_change(on_cpu: Tensor, on_gpu: Tensor) -> Tensor:
    """Return a result as the GPU lays it out. If the CPU's differs, diagnosis may need to know."""
    if on_gpu.stride() != on_cpu.stride():
        note_layout_change(on_gpu.shape, on_cpu.stride(), on_gpu.stride())
    return on_gpu


def note_layout_change(shape: Sequence[int], cpu_strides: Sequence[int], gpu_strides: Sequence[int]) -> None:
    positions = map(Position.of, stacks.outwards(sys._getframe()))
    if made_at := next((position for position in positions if position.user), None):
        change = incidents.LayoutChange(made_at, tuple(shape), tuple(cpu_strides), tuple(gpu_strides))
        incidents.layout_changes.appendleft(change)


def require_view(tensor: Tensor, *shape: int) -> None:
    """Refuse a tensor that CUDA's kernel would view in a shape which its layout does not allow."""
    try:
        tensor.view(shape)
    except RuntimeError as error:
        raise engine_errors.refusal(error) from None
