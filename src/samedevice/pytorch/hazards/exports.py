"""Seeing a pinned tensor's elements leave for Python or NumPy, which no operator shows."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from samedevice.pytorch.core import core
from samedevice.pytorch.hazards.elements import Elements

# Takes the start of the pinned allocation, the tensor's elements, and the NumPy array if one was made.
Listener = Callable[[int, Elements, Any], None]

_METHODS = ("numpy", "tolist", "__reduce_ex__")


class _Watched:
    """Stands in a method's place, and gives the method itself to all but pinned tensors."""

    def __init__(self, name: str, listener: Listener) -> None:
        self._name, self._listener = name, listener
        self._method = getattr(torch.Tensor, name)
        self._inherited = name not in vars(torch.Tensor)

    def __get__(self, tensor: Any, owner: type) -> Any:
        method = self._method.__get__(tensor, owner)
        elements = _elements_of(tensor)
        if not elements or not (start := core.pinned_start(elements.address)):
            return method

        def call_and_tell(*args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            if sys._getframe(1).f_globals.get("__name__") != "copy":  # a shallow copy reads nothing
                self._listener(start, elements, result if self._name == "numpy" else None)
            return result

        return call_and_tell

    def remove(self) -> None:
        if self._inherited:
            delattr(torch.Tensor, self._name)
        else:
            setattr(torch.Tensor, self._name, self._method)


def _elements_of(tensor: Any) -> Elements | None:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        return None
    with torch._C.DisableTorchFunction():
        try:
            elements = Elements.of(tensor)
        except RuntimeError:  # sparse, nested, or wrapped by a transform
            return None
    return None if 0 in elements.sizes else elements


_watched: dict[str, _Watched] = {}


def watch(listener: Listener) -> None:
    for name in _METHODS:
        if name not in _watched:
            setattr(torch.Tensor, name, _watched.setdefault(name, _Watched(name, listener)))


def unwatch() -> None:
    for name in tuple(_watched):
        if watched := _watched.pop(name, None):
            watched.remove()
