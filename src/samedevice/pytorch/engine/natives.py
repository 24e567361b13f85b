"""Supplying what torch's Python expects of a GPU build's `torch._C`, and replacing names of `torch.cuda`."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from samedevice.pytorch import releases
from samedevice.runtime import patches


def supply(reason: str, **functions: Callable[..., Any]) -> None:
    """Put each function in `torch._C`, unless this release has no such name even in its CUDA builds."""
    for name, function in functions.items():
        if not releases.lacks(f"torch._C.{name}"):
            patches.supply(torch._C, name, _named(name, function), reason)


def _named(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """A plain function of its own for the name, since Dynamo keeps its rules by a function's identity."""

    def native(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    native.__name__ = native.__qualname__ = name
    native.__module__ = "torch._C"
    return native


def switch(getter: str, setter: str, initial: object) -> None:
    """Supply a setting that is remembered, and has no other effect."""
    value = [initial]
    reason = "the setting means nothing to a virtual GPU"
    supply(reason, **{getter: functools.partial(value.__getitem__, 0)})
    supply(reason, **{setter: functools.partial(value.__setitem__, 0)})


def replace_public(name: str, value: object, reason: str, *modules: object) -> None:
    """Replace `name` in `torch.cuda` and in `modules`, wherever this release has it."""
    for module in (torch.cuda, *modules):
        patches.replace_if_present(module, name, value, reason)


def nothing(*_args: object, **_kwargs: object) -> None:
    """Answer a request that has no effect on a virtual GPU."""
