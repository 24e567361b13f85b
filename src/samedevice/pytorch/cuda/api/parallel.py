"""Moving tensors among the GPUs of one process, for DataParallel and `torch.cuda.comm`."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch.cuda.api.natives import supply

NCCL_VERSION = (2, 27, 5)
_REDUCTIONS = (torch.add, torch.mul, torch.maximum, torch.minimum)  # by ncclRedOp_t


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


def _broadcast_coalesced(
    tensors: Sequence[Tensor], gpus: Sequence[int], _buffer_size: int
) -> list[list[Tensor]]:
    if any(tensor.get_device() != gpus[0] for tensor in tensors):
        raise RuntimeError(f"All tensors must be on devices[0]: {gpus[0]}")
    return [list(tensors), *([tensor.detach().cuda(gpu) for tensor in tensors] for gpu in gpus[1:])]


def _scatter(
    tensor: Tensor, gpus: Sequence[int], sizes: Sequence[int] | None, dim: int, _streams: Any
) -> list[Tensor]:
    chunks = tensor.split(list(sizes), dim) if sizes else tensor.chunk(len(gpus), dim)
    return [chunk.cuda(gpu) for chunk, gpu in zip(chunks, gpus, strict=bool(sizes))]


def _scatter_out(tensor: Tensor, out: Sequence[Tensor], dim: int, _streams: Any) -> list[Tensor]:
    return _copy_each(tensor.split([target.size(dim) for target in out], dim), out)


def _gather(tensors: Sequence[Tensor], dim: int, destination: int | None) -> Tensor:
    _require_gpu(tensors, "input")
    _require_equal_shapes(tensors, dim)
    device = torch.device("cpu") if destination == -1 else torch.device("cuda", destination)
    return torch.cat([tensor.to(device) for tensor in tensors], dim)


def _reduced(inputs: Sequence[Tensor], operation: int) -> Tensor:
    return functools.reduce(_REDUCTIONS[operation], (tensor.to(inputs[0].device) for tensor in inputs))


def _fill(targets: Sequence[Tensor], source: Tensor) -> None:
    for target in targets:
        target.detach().copy_(source.detach().view(target.shape))


def _reduce_scatter(inputs: Sequence[Tensor], outputs: Sequence[Tensor], operation: int, *_: Any) -> None:
    for target, part in zip(outputs, _reduced(inputs, operation).flatten().chunk(len(outputs)), strict=True):
        _fill([target], part)


def install() -> None:
    major, minor, patch = NCCL_VERSION
    supply(
        "their C++ needs the driver or NCCL",
        _broadcast=_broadcast,
        _broadcast_out=lambda tensor, out: _copy_each([tensor] * len(out), out),
        _broadcast_coalesced=_broadcast_coalesced,
        _scatter=_scatter,
        _scatter_out=_scatter_out,
        _gather=_gather,
        _gather_out=lambda tensors, out, dim: out.copy_(_gather(tensors, dim, out.get_device())),
        _nccl_version=lambda: major << 32 | minor << 16 | patch,
        _nccl_version_suffix=lambda: b"",
        _nccl_reduce=lambda inputs, output, _root, operation, *_: _fill(
            [output], _reduced(inputs, operation)
        ),
        _nccl_all_reduce=lambda inputs, outputs, operation, *_: _fill(outputs, _reduced(inputs, operation)),
        _nccl_broadcast=lambda tensors, root, *_: _fill(tensors, tensors[root]),
        _nccl_all_gather=lambda inputs, outputs, *_: _fill(
            outputs, _gather([tensor.flatten() for tensor in inputs], 0, None)
        ),
        _nccl_reduce_scatter=_reduce_scatter,
    )
