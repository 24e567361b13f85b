"""The functions that rewritten code calls. Each returns one of its arguments, or its like.

They do nothing while torch.compile traces them, so that they leave no mark on a graph.
"""

import itertools
import numbers
import threading
from collections.abc import Iterable, MappingView
from types import FunctionType
from typing import Any

from samedevice.quick import record, variables, watching
from samedevice.quick.conditions import Periodic, Threshold
from samedevice.quick.loop import Loop
from samedevice.quick.sources import Source

__all__ = [
    "compared",
    "comprehension",
    "countdown",
    "divisor",
    "endless_rounds",
    "filled",
    "operand",
    "outer_variable",
    "owner",
    "refilled",
    "remainder",
    "rounds",
    "searched",
]

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "=="}
_MOST_MILESTONES = 16
_MOST_IDLE_STARTS = 100  # a loop that has never done a model's work is then left alone, at no cost
_SHORTEST_RANGE = 4  # a shorter one has only first and last rounds
_SHORTEST_LIST = 9
_SHORTEST_LIST_OF_NAMES = 65  # each of a few names, such as those of splits or tasks, may take its own path
_NO_ROUNDS_OF_WORK = (str, bytes, dict, set, frozenset, MappingView)


def is_compiling() -> bool:
    """The framework puts its own test here, which its compiler knows."""
    return False


class _Thread(threading.local):
    def __init__(self) -> None:
        self.operands: dict[str, float | None] = {}  # of tests that are being evaluated, by site
        self.comprehensions: dict[str, Loop] = {}  # the latest of each site


_thread = _Thread()


def rounds(site: str, iterable: Any, mentions: FunctionType, counters: tuple[str, ...]) -> Any:
    """The items of a `for` loop. `mentions` is a lambda with the variables of its body."""
    if is_compiling() or not _may_be_shortened(site, iterable):
        return iterable
    return Loop(site, Source(iterable), variables.named_by(mentions, counters)).rounds()


def endless_rounds(site: str, mentions: FunctionType, counters: tuple[str, ...]) -> Iterable[Any]:
    """As `rounds`, for a `while` loop."""
    return rounds(site, itertools.count(), mentions, counters)


def _may_be_shortened(site: str, iterable: Any) -> bool:
    if _is_too_short_or_no_work(iterable):
        return False
    history = record.site(site)
    history.starts += 1
    return bool(history.runs) or history.starts <= _MOST_IDLE_STARTS


def _is_too_short_or_no_work(iterable: Any) -> bool:
    kind = type(iterable)
    if kind is range:
        return not iterable[_SHORTEST_RANGE - 1 :]
    if kind in (list, tuple):
        first = iterable[0] if iterable else None
        is_name = type(first[0] if type(first) is tuple and first else first) is str
        return len(iterable) < (_SHORTEST_LIST_OF_NAMES if is_name else _SHORTEST_LIST)
    return issubclass(kind, _NO_ROUNDS_OF_WORK) or not (
        hasattr(kind, "__iter__") or hasattr(kind, "__getitem__")
    )


def comprehension(site: str, iterable: Any) -> Any:
    """The items of a comprehension, whose results go through `refilled`."""
    if is_compiling() or not _may_be_shortened(site, iterable):
        return iterable
    loop = _thread.comprehensions[site] = Loop(site, Source(iterable), [])
    return loop.rounds()


def refilled(site: str, results: Any) -> Any:
    """A comprehension's results, with a copy of an earlier one for each round that was skipped."""
    if is_compiling() or not (loop := _thread.comprehensions.pop(site, None)):
        return results
    if type(results) is list:
        results[-1:-1] = results[-2:-1] * loop.rounds_skipped
        return results
    return _then_copies(results, loop)


def _then_copies(results: Iterable[Any], loop: Loop) -> Iterable[Any]:
    repeated, earlier = 0, None
    for result in results:
        yield from itertools.repeat(earlier, loop.rounds_skipped - repeated)
        yield result
        repeated, earlier = loop.rounds_skipped, result


def _number(value: object) -> float | None:
    kind = type(value)
    if kind is int or kind is float:
        return value if value - value == 0 else None  # type: ignore[operator, return-value]
    is_numpy_integer = kind.__module__ == "numpy" and isinstance(value, numbers.Integral)
    return int(value) if is_numpy_integer else None  # type: ignore[call-overload]


def operand(site: str, value: Any) -> Any:
    """Keep the left side of a test, for the hook around its right side."""
    if not is_compiling() and watching.thread.watchers:
        _thread.operands[site] = _number(value)
    return value


def compared(site: str, comparison: str, value: Any) -> Any:
    """The right side of a comparison. Either side may be the one that moves."""
    if not is_compiling() and watching.thread.watchers:
        left, right = _thread.operands.pop(site, None), _number(value)
        if left is not None and right is not None:
            watching.note_condition(Threshold(site, comparison, right), left)
            watching.note_condition(Threshold(f"{site} mirrored", _MIRRORED[comparison], left), right)
    return value


def countdown(site: str, value: Any) -> Any:
    """The whole test of a `while` loop, which may be a number that runs down to zero."""
    if not is_compiling() and (number := _number(value)) is not None:
        watching.note_condition(Threshold(site, "==", 0), number)
    return value


def searched(site: str, value: Any) -> Any:
    """The right side of `in`."""
    if not is_compiling() and watching.thread.watchers:
        left = _thread.operands.pop(site, None)
        if left is not None and type(value) in (list, tuple, set, frozenset, dict, range):
            for milestone in map(_number, itertools.islice(value, _MOST_MILESTONES)):
                if milestone is not None:
                    watching.note_condition(Threshold(site, "==", milestone), left)
    return value


def divisor(site: str, value: Any) -> Any:
    """The right side of `%` or `//`, whose result changes its course where the remainder is zero."""
    if not is_compiling() and watching.thread.watchers:
        _note_periodic(site, _thread.operands.pop(site, None), _number(value), 0)
    return value


def remainder(site: str, divisor_site: str, value: Any) -> Any:
    """The right side of a comparison whose left side is a `%`."""
    if not is_compiling() and watching.thread.watchers:
        operands = _thread.operands
        _note_periodic(site, operands.pop(site, None), operands.pop(divisor_site, None), _number(value))
    return value


def _note_periodic(site: str, value: float | None, modulus: float | None, wanted: float | None) -> None:
    if value is None or modulus is None or wanted is None:
        return
    are_whole = not (value % 1 or modulus % 1 or wanted % 1)  # a period is often written as `1e4`
    if are_whole and modulus > 1 and 0 <= wanted < modulus:
        watching.note_condition(Periodic(site, int(modulus), int(wanted)), int(value))


def owner(value: Any, name: str) -> Any:
    """The object whose attribute is about to be added to."""
    if not is_compiling() and watching.thread.watchers:
        watching.note_variables([variables.attribute(value, name)])
    return value


def outer_variable(mentions: FunctionType, counters: tuple[str, ...]) -> None:
    """Note a global or an enclosing function's variable that is about to be added to."""
    if not is_compiling() and watching.thread.watchers:
        watching.note_variables(variables.named_by(mentions, counters))


def filled(container: Any) -> Any:
    """The container in which a round is about to set its own item."""
    if not is_compiling():
        watching.note_filled(container)
    return container
