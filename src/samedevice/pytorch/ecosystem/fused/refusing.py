"""Refusing a call as its library does, and going on with it if `--keep-going` wants that."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch import objections
from samedevice.pytorch.objections import Ground, Objection, RefusedCall
from samedevice.runtime import stacks

Arguments = Mapping[str, Any]  # by the names that the library's messages use


def refuse(function: str, arguments: Arguments, found: Iterable[Objection]) -> None:
    """Raise the first of the objections that is not waived."""
    for objection in found:
        tensors = {name: arguments[name] for name in objection.parameters}
        error = _error_unless_waived(RefusedCall(function, objection, tensors))
        if error is not None:
            raise error


@torch._disable_dynamo
def _error_unless_waived(call: RefusedCall) -> Exception | None:
    error, caller = call.objection.error_class(call.objection.message), _caller()
    return None if any(hear(error, call, caller) for hear in objections.hearers) else error


def _caller() -> FrameType:
    """The innermost frame of the library, beyond those that keep Dynamo out."""
    return next(filter(objections.is_library_code, stacks.outwards(sys._getframe())))


def off_gpu(
    arguments: Arguments, name: str, message: str, error_class: type[Exception]
) -> Iterator[Objection]:
    """The objection to an argument that is not on a GPU. It names another that is, if there is one."""
    if arguments[name] is not None and not arguments[name].is_cuda:
        on_gpu = [other for other, value in arguments.items() if isinstance(value, Tensor) and value.is_cuda]
        yield Objection(Ground.DEVICE, (name, *on_gpu[:1]), message, error_class)


def beyond_triton(arguments: Arguments, positions: Mapping[str, int]) -> Iterator[Objection]:
    """What a library's Triton kernel says of CPU tensors. `positions` are those among its parameters."""
    for name, position in positions.items():
        message = f"Pointer argument (at {position}) cannot be accessed from Triton (cpu tensor?)"
        yield from off_gpu(arguments, name, message, ValueError)


def home_of(*tensors: Tensor) -> torch.device:
    """Where a call is computed. Its tensors are on several devices only if an objection was waived."""
    for tensor in tensors:
        if tensor.is_cuda:
            return tensor.device
    return tensors[0].device


def moved(tensor: Tensor | None, device: torch.device) -> Tensor | None:
    return tensor if tensor is None or tensor.device == device else tensor.to(device)
