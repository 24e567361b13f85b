"""`torch.cuda.nccl`: NCCL's collectives among the GPUs of one process."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch import releases
from samedevice.pytorch.engine.natives import supply

Tensors = Sequence[Tensor]

_REASON = "their C++ needs the driver or NCCL"
_REDUCTIONS = (torch.add, torch.mul, torch.maximum, torch.minimum, torch.add)  # by ncclRedOp_t
_AVERAGE = 4
_LACKED_DTYPES = {
    "torch.int16": "Short",
    "torch.complex64": "ComplexFloat",
    "torch.complex128": "ComplexDouble",
}


def _check(
    inputs: Tensors, outputs: Sequence[Tensor | None], inputs_per_output: int = 1, outputs_per_input: int = 1
) -> None:
    """Refuse what torch does. The numbers say how the size of an output compares with that of an input."""
    if not inputs:
        raise RuntimeError("input sequence can't be empty")
    if len(inputs) != len(outputs):
        raise RuntimeError(
            "inputs and outputs sequences have to be of the same length, "
            f"but got input of length {len(inputs)} and output of length {len(outputs)}"
        )
    for given, output in zip(inputs, outputs, strict=True):
        _check_one(given, inputs[0].dtype)
        if given.numel() != inputs[0].numel():
            raise RuntimeError("all inputs must have the same number of elements")
        if output is not None:
            _check_one(output, given.dtype)
            if output.device != given.device:
                raise RuntimeError("input and output must be on the same device")
            if output.numel() * outputs_per_input != given.numel() * inputs_per_output:
                raise RuntimeError("output must be of size input_size * size_multiplier")
    if len({given.device for given in inputs}) < len(inputs):
        raise RuntimeError("inputs must be on unique devices")
    if name := _LACKED_DTYPES.get(str(inputs[0].dtype)):
        raise RuntimeError(f"Unconvertible NCCL type {name}")


def _check_one(tensor: Tensor, dtype: torch.dtype) -> None:
    if not tensor.is_cuda or tensor.is_sparse:
        raise RuntimeError("input and output elements have to be cuda dense Tensors")
    if tensor.dtype != dtype:
        raise RuntimeError("all inputs and outputs must be of the same Tensor dtype")
    if not tensor.is_contiguous():
        raise RuntimeError("all inputs and outputs have to be contiguous")


def _check_root(root: int, tensors: Tensors) -> None:
    if not 0 <= root < len(tensors):
        raise RuntimeError("invalid root")


def _on_first_gpu(inputs: Tensors) -> list[Tensor]:
    return [tensor.detach().flatten().to(inputs[0].device) for tensor in inputs]


def _reduced(inputs: Tensors, operation: int) -> Tensor:
    total = functools.reduce(_REDUCTIONS[operation], _on_first_gpu(inputs))
    return total / len(inputs) if operation == _AVERAGE else total


def _fill(targets: Tensors, source: Tensor) -> None:
    for target in targets:
        target.detach().copy_(source.detach().view(target.shape))


def _reduce(inputs: Tensors, output: Tensor, root: int, operation: int, *_: Any) -> None:
    _check_root(root, inputs)
    _check(inputs, [output if position == root else None for position in range(len(inputs))])
    _fill([output], _reduced(inputs, operation))


def _all_reduce(inputs: Tensors, outputs: Tensors, operation: int, *_: Any) -> None:
    _check(inputs, outputs)
    _fill(outputs, _reduced(inputs, operation))


def _broadcast(tensors: Tensors, root: int, *_: Any) -> None:
    _check_root(root, tensors)
    _check(tensors, tensors)
    _fill(tensors, tensors[root])


def _all_gather(inputs: Tensors, outputs: Tensors, *_: Any) -> None:
    _check(inputs, outputs, inputs_per_output=len(inputs))
    _fill(outputs, torch.cat(_on_first_gpu(inputs)))


def _reduce_scatter(inputs: Tensors, outputs: Tensors, operation: int, *_: Any) -> None:
    _check(inputs, outputs, outputs_per_input=len(inputs))
    for target, part in zip(outputs, _reduced(inputs, operation).chunk(len(outputs)), strict=True):
        _fill([target], part)


def install() -> None:
    supply(
        _REASON,
        _nccl_reduce=_reduce,
        _nccl_all_reduce=_all_reduce,
        _nccl_broadcast=_broadcast,
        _nccl_all_gather=_all_gather,
        _nccl_reduce_scatter=_reduce_scatter,
    )
    # A CUDA build knows its own version. It is asked now, as the natives that are not replaced get declined.
    major, minor, patch = releases.DEFAULT_WHEEL.nccl
    version = getattr(torch._C, "_nccl_version", lambda: major << 32 | minor << 16 | patch)()
    supply(_REASON, _nccl_version=lambda: version, _nccl_version_suffix=lambda: b"")
