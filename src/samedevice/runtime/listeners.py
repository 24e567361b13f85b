"""Telling higher layers that something has happened, without importing them."""

from collections.abc import Callable
from typing import Generic, ParamSpec

Details = ParamSpec("Details")


class Listeners(Generic[Details]):
    """The functions to call when one kind of thing happens. The module in which it happens owns them."""

    def __init__(self) -> None:
        self._listeners: dict[Callable[Details, None], None] = {}

    def __bool__(self) -> bool:
        return bool(self._listeners)

    def add(self, listener: Callable[Details, None]) -> None:
        self._listeners[listener] = None

    def discard(self, listener: Callable[Details, None]) -> None:
        self._listeners.pop(listener, None)

    def tell(self, *args: Details.args, **kwargs: Details.kwargs) -> None:
        for listener in tuple(self._listeners):  # a copy, since a listener may add or discard one
            listener(*args, **kwargs)
