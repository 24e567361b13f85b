"""Moving tensors among the GPUs of one process, for DataParallel and `torch.cuda.comm`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch.cuda.api import nccl_functions
from samedevice.pytorch.engine.natives import supply


def _require_gpu(tensors: Sequence[Tensor], role: str) -> None:
    for position, tensor in enumerate(tensors):
        if not tensor.is_cuda:
            raise RuntimeError(
                f"Expected all {role} tensors to be CUDA tensors, but tensor at index {position} "
                f"has device '{tensor.device}'"
            )


def _require_equal_shapes(tensors: Sequence[Tensor], dim: int) -> None:
    expected = list(tensors[0].shape)
    for position, tensor in enumerate(tensors):
        if tensor.dim() != len(expected):
            raise RuntimeError(
                "Expected all input tensors to have the same number of dimensions, but tensor at index "
                f"{position}has {tensor.dim()} dimensions, (expected {len(expected)})"
            )
        expected[dim] = tensor.size(dim)
        if list(tensor.shape) != expected:
            raise RuntimeError(
                f"Input tensor at index {position} has invalid shape {list(tensor.shape)}, "
                f"but expected {expected}"
            )


def _copy_each(sources: Sequence[Tensor], targets: Sequence[Tensor]) -> list[Tensor]:
    _require_gpu(targets, "output")
    return [target.copy_(source) for source, target in zip(sources, targets, strict=True)]


def _broadcast(tensor: Tensor, gpus: Sequence[int]) -> list[Tensor]:
    return [tensor if tensor.get_device() == gpu else tensor.detach().cuda(gpu) for gpu in gpus]


def _broadcast_out(tensor: Tensor, out: Sequence[Tensor]) -> list[Tensor]:
    for position, target in enumerate(out):
        if target.shape != tensor.shape:
            raise RuntimeError(
                f"Expected all output tensors to have same shape as the source tensor {list(tensor.shape)}, "
                f"but output tensor at index {position} has shape {list(target.shape)}"
            )
    return _copy_each([tensor] * len(out), out)


def _broadcast_coalesced(
    tensors: Sequence[Tensor], gpus: Sequence[int], _buffer_size: int
) -> list[list[Tensor]]:
    if any(tensor.get_device() != gpus[0] for tensor in tensors):
        raise RuntimeError(f"All tensors must be on devices[0]: {gpus[0]}")
    return [list(tensors), *([tensor.detach().cuda(gpu) for tensor in tensors] for gpu in gpus[1:])]


def _scatter(
    tensor: Tensor, gpus: Sequence[int], sizes: Sequence[int] | None, dim: int, _streams: Any
) -> list[Tensor]:
    if not gpus:
        raise RuntimeError("Expected at least one device to scatter to")
    if sizes and len(sizes) != len(gpus):
        raise RuntimeError(
            "Expected devices and chunk_sizes to be of same length, "
            f"but got len(devices) = {len(gpus)} and len(chunk_sizes) = {len(sizes)}"
        )
    chunks = tensor.split(list(sizes), dim) if sizes else tensor.chunk(len(gpus), dim)
    return [chunk.cuda(gpu) for chunk, gpu in zip(chunks, gpus, strict=bool(sizes))]


def _scatter_out(tensor: Tensor, out: Sequence[Tensor], dim: int, _streams: Any) -> list[Tensor]:
    return _copy_each(tensor.split([target.size(dim) for target in out], dim), out)


def _gather(tensors: Sequence[Tensor], dim: int, destination: int | None) -> Tensor:
    if not tensors:
        raise RuntimeError("Expected at least one tensor to gather from")
    _require_gpu(tensors, "input")
    _require_equal_shapes(tensors, dim)
    device = torch.device("cpu") if destination == -1 else torch.device("cuda", destination)
    return torch.cat([tensor.to(device) for tensor in tensors], dim)


def _gather_out(tensors: Sequence[Tensor], out: Tensor, dim: int) -> Tensor:
    whole = _gather(tensors, dim, out.get_device())
    if out.shape != whole.shape:
        raise RuntimeError(
            f"Expected out tensor to have shape {list(whole.shape)}, but got {list(out.shape)}"
        )
    return out.copy_(whole)


def install() -> None:
    supply(
        "their C++ needs the driver or NCCL",
        _broadcast=_broadcast,
        _broadcast_out=_broadcast_out,
        _broadcast_coalesced=_broadcast_coalesced,
        _scatter=_scatter,
        _scatter_out=_scatter_out,
        _gather=_gather,
        _gather_out=_gather_out,
    )
    nccl_functions.install()
