"""Seeing a pinned tensor's elements leave for Python or NumPy, which no operator shows."""

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch

from samedevice.pytorch.engine import core
from samedevice.pytorch.observe.elements import Elements
from samedevice.runtime import patches
from samedevice.runtime.import_hooks import after_import

# Takes the start of the pinned allocation, the tensor's elements, and the NumPy array if one was made.
ExportListener = Callable[[int, Elements, Any], None]

_METHODS = ("numpy", "tolist", "__reduce_ex__")


class _WatchedMethod:
    """Stands in a method's place, and gives the method itself to all but pinned tensors."""

    def __init__(self, name: str, listener: ExportListener) -> None:
        self._name, self._listener = name, listener
        self._method = getattr(torch.Tensor, name)

    def __get__(self, tensor: Any, owner: type) -> Any:
        method = self._method.__get__(tensor, owner)
        pinned = _untraced(_find_pinned, tensor)
        return functools.partial(self._call, method, pinned) if pinned else method

    def _call(self, method: Any, pinned: tuple[int, Elements], *args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        if sys._getframe(1).f_globals.get("__name__") != "copy":  # a shallow copy reads nothing
            _untraced(self._listener, *pinned, result if self._name == "numpy" else None)
        return result


def _find_pinned(tensor: Any) -> tuple[int, Elements] | None:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        return None
    with torch._C.DisableTorchFunction():
        try:
            elements = Elements.of(tensor)
        except RuntimeError:  # sparse, nested, or wrapped by a transform
            return None
    start = core.pinned_start(elements.address)
    return (start, elements) if start and 0 not in elements.sizes else None


def _untraced(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function out of the sight of torch.compile."""
    evaluator = torch._C._dynamo.eval_frame.set_eval_frame(None)
    try:
        return function(*args)
    finally:
        torch._C._dynamo.eval_frame.set_eval_frame(evaluator)


def _hide_from(dynamo: Any) -> None:
    for function in (_WatchedMethod.__get__, _WatchedMethod._call, _untraced):
        dynamo.eval_frame.skip_code(function.__code__)
    patches.record_native("the frames that Dynamo skips", "it would trace our watchers of pinned tensors")


_undo: dict[str, Callable[[], None]] = {}  # for each method that is being watched
_changing = threading.RLock()


def install() -> None:
    after_import("torch._dynamo", _hide_from)


def watch(listener: ExportListener) -> None:
    """Tell `listener` of each pinned tensor that leaves for Python or NumPy, until `unwatch`."""
    reason = "while a download is pending, reading its tensor is a race"
    with _changing:
        for name in _METHODS:
            if name not in _undo:
                _undo[name] = patches.replace_for_now(
                    torch.Tensor, name, _WatchedMethod(name, listener), reason
                )


def unwatch() -> None:
    with _changing:
        while _undo:
            _, undo = _undo.popitem()
            undo()
