"""A launch's arguments as the kernel sees them, and the refusal of a tensor that the GPU cannot reach."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import triton
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

from samedevice.pytorch import engine_errors
from samedevice.pytorch.ecosystem.triton import floats, releases, walker
from samedevice.pytorch.ecosystem.triton.memory import Region
from samedevice.pytorch.engine import core
from samedevice.pytorch.explanations import explained

# Gives the value, from a launch's semantic layer. It keeps no GPU tensor, since a CUDA graph may keep it.
Argument = Callable[[Any], Any]


def prepare(signature: dict[str, Any], given: dict[str, Any], regions: list[Region]) -> list[Argument]:
    """`signature` has Triton's name for each argument's type. The tensors' memory is added to `regions`."""
    preparer = _Preparer(regions, itertools.count())
    return [preparer.prepare(name, signature[name], value) for name, value in given.items()]


class _Preparer:
    def __init__(self, regions: list[Region], positions: Iterator[int]) -> None:
        self._regions, self._positions = regions, positions

    def prepare(self, name: str, kind: Any, value: Any) -> Argument:
        if isinstance(kind, tuple):
            items = [self.prepare(f"{name}[{n}]", each, value[n]) for n, each in enumerate(kind)]
            fields = getattr(value, "_fields", None)
            return lambda semantic: walker.make_tuple([item(semantic) for item in items], fields)
        position = next(self._positions)
        if kind == "constexpr":
            return lambda _semantic: walker.as_value(value)
        if kind.startswith("tensordesc"):
            return self._descriptor(name, position, value)
        dtype = releases.call_with_known(tl.str_to_ty, name=kind, c=None)
        scalar = _scalar(self._address(name, position, value) if dtype.is_ptr() else value, dtype)
        return lambda _semantic: scalar

    def _descriptor(self, name: str, position: int, descriptor: Any) -> Argument:
        pointer_type = releases.call_with_known(
            tl.str_to_ty, name=triton.runtime.jit.mangle_type(descriptor.base), c=None
        )
        parts = {
            "base": _scalar(self._address(name, position, descriptor.base), pointer_type),
            "shape": list(descriptor.shape),
            "strides": list(descriptor.strides),
            "block_shape": list(descriptor.block_shape),
            "padding_option": getattr(descriptor, "padding", "zero"),
        }
        return lambda semantic: releases.call_with_known(semantic.make_tensor_descriptor, **parts)

    def _address(self, name: str, position: int, value: Any) -> int:
        tensor = value.base if isinstance(value, triton.runtime.jit.TensorWrapper) else value
        address = value if isinstance(value, int) else value.data_ptr() if value is not None else 0
        if not (address and isinstance(tensor, torch.Tensor)):
            return address
        _require_reachable(tensor, position)
        self._regions.append(Region.of(name, tensor, number=len(self._regions) + 1))
        return self._regions[-1].tagged_address


def _require_reachable(tensor: torch.Tensor, position: int) -> None:
    """A kernel runs on the current GPU, whichever its tensors are on. Pinned memory is within its reach."""
    message = releases.pointer_refusal(triton, position)
    if tensor.is_cuda and tensor.device.index != core.current_device():
        reason = (
            f"A Triton kernel runs on the current GPU, cuda:{core.current_device()}, not on {tensor.device}"
        )
        raise engine_errors.refusal(ValueError(explained(message, reason)))
    if not tensor.is_cuda and not core.is_pinned(tensor.data_ptr()):
        raise engine_errors.refusal(ValueError(message))


def _scalar(value: Any, dtype: Any) -> Any:
    return tl.tensor(TensorHandle(floats.stored([value], dtype), dtype), dtype)
