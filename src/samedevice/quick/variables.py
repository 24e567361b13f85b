"""Places in the program that hold a value, and that can be read and set later from outside.

None of them keeps an object alive for longer than the program does: it might hold a GPU's memory.
"""

import weakref
from collections.abc import Callable, Hashable, Iterator
from types import CellType, FunctionType
from typing import Any, NamedTuple

_MOST_ENTRIES = 64  # of a dictionary that may hold counters; a larger one holds data


class Variable(NamedTuple):
    identity: Hashable
    holder: Callable[[], CellType | dict[Any, Any] | None]  # None once it is gone
    key: Hashable  # in the holder, if that is a dictionary
    may_count: bool  # a whole number in it may be a counter

    def get(self) -> Any:
        """Its value, or None if it has none."""
        holder = self.holder()
        if isinstance(holder, CellType):
            try:
                return holder.cell_contents
            except ValueError:
                return None
        return None if holder is None else dict.get(holder, self.key)

    def set(self, value: object) -> None:
        holder = self.holder()
        if isinstance(holder, CellType):
            holder.cell_contents = value
        elif holder is not None:
            holder[self.key] = value

    def entries(self) -> Iterator["Variable"]:
        """If it holds a small dictionary, that one's entries."""

        def holder() -> dict[Any, Any] | None:
            value = self.get()
            return value if issubclass(type(value), dict) else None

        entries = holder() or {}
        for key in list(entries) if len(entries) <= _MOST_ENTRIES else ():
            if isinstance(key, str):
                yield Variable((self.identity, key), holder, key, may_count=True)


def named_by(mentions: FunctionType, counters: tuple[str, ...]) -> list[Variable]:
    """The variables that a lambda mentions. It is never called: its closure leads to them."""
    code, namespace = mentions.__code__, mentions.__globals__
    cells = zip(code.co_freevars, mentions.__closure__ or (), strict=True)
    found = [Variable(id(cell), _always(cell), name, name in counters) for name, cell in cells]
    return found + [
        Variable((id(namespace), name), _always(namespace), name, name in counters) for name in code.co_names
    ]


def attribute(owner: object, name: str) -> Variable | None:
    """An attribute in the owner's own dictionary, which is read without running any of its code."""
    try:
        members = object.__getattribute__(owner, "__dict__")
    except AttributeError:
        return None
    if type(members) is not dict:
        return None
    try:
        reference = weakref.ref(owner)
    except TypeError:  # as for a `SimpleNamespace`
        is_number = type(members.get(name)) is int
        return Variable((id(members), name), _always(members), name, may_count=True) if is_number else None

    def holder() -> dict[Any, Any] | None:
        alive = reference()
        return None if alive is None else object.__getattribute__(alive, "__dict__")

    return Variable((id(members), name), holder, name, may_count=True)


def _always(holder: Any) -> Callable[[], Any]:
    return lambda: holder
