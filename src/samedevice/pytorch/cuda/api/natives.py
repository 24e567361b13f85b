"""Supplying what torch's Python expects of `torch._C`."""

import functools
from collections.abc import Callable
from typing import Any

import torch


def supply(**functions: Callable[..., Any]) -> None:
    for name, function in functions.items():
        setattr(torch._C, name, _named(name, function))


def _named(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo keeps rules by a function's identity, so each name needs a plain function of its own."""

    def native(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    native.__name__ = native.__qualname__ = name
    native.__module__ = "torch._C"
    return native


def replace_public(name: str, value: object, *modules: object) -> None:
    """Replace `name` in `torch.cuda` and in `modules`, wherever this torch release has it."""
    for module in (torch.cuda, *modules):
        if hasattr(module, name):
            setattr(module, name, value)


def nothing(*_args: object, **_kwargs: object) -> None:
    """For requests that have no effect on a virtual GPU."""


def switch(getter: str, setter: str, initial: object) -> None:
    """A setting that is remembered, and has no other effect."""
    value = [initial]
    supply(**{getter: functools.partial(value.__getitem__, 0)})
    supply(**{setter: functools.partial(value.__setitem__, 0)})
