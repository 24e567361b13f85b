"""From what a `for` loop is given to a cursor over it.

`enumerate`, `zip`, `islice` and tqdm are taken apart, so that what is inside them does the passing over. That
waits until a loop has shown that it is worth shortening: every other loop uses its own iterator, untouched.
"""

import itertools
import sys
import types
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from samedevice.quick import cursors
from samedevice.quick.cursors import Cursor


class _Indexable:
    """Python iterates over it by index, as it does over an array or a data set."""

    def __getitem__(self, index: int) -> None: ...


_SEQUENCES: list[Any] = [(), [], range(0), range(2**70), _Indexable()]
_INDEXED = {type(iter(sequence)) for sequence in _SEQUENCES}
_COMPOUNDS = (enumerate, zip, itertools.islice)


class Source(Cursor):
    """The items of an iterable. It raises at once what `iter` would."""

    def __init__(self, iterable: Iterable[Any]) -> None:
        self._iterator = iter(iterable)
        self._length = cursors.length_of(iterable)
        self._bars: dict[int, Source] = {}  # by the id of a progress bar's iterator, what is inside the bar
        self._taken = 0
        self._cursor: Cursor | None = None
        if "tqdm.std" in sys.modules:
            self._enter_bars(self._iterator)

    def __next__(self) -> Any:
        self._taken += 1
        return next(self._cursor or self._iterator)

    def remaining(self) -> int | None:
        return self._opened().remaining()

    def skip(self, count: int, *, may_draw: bool) -> int:
        return self._opened().skip(count, may_draw=may_draw)

    def _opened(self) -> Cursor:
        self._cursor = self._cursor or self._cursor_for(self._iterator, self._length)
        return self._cursor

    def _enter_bars(self, iterator: Iterator[Any]) -> None:
        """Put a source inside each progress bar. Once a bar has begun, its own iterator is out of reach."""
        bar = _owner(iterator)
        if issubclass(type(bar), sys.modules["tqdm.std"].tqdm) and bar.iterable is not None:
            if not _has_begun(iterator):
                self._bars[id(iterator)] = bar.iterable = _InsideBar(bar)
        elif type(iterator) in _COMPOUNDS:
            for part in _made_from(iterator):
                if isinstance(part, Iterator):
                    self._enter_bars(part)

    def _cursor_for(self, iterator: Any, length: int | None = None) -> Cursor:
        if inside := self._bars.get(id(iterator)):
            return cursors.Wrapped(iterator, [inside])
        if type(iterator) in _COMPOUNDS and (cursor := self._taken_apart(iterator)):
            return cursor
        if type(iterator) in _INDEXED:
            return cursors.Indexed(iterator)
        if type(iterator) is itertools.count:
            return cursors.Count(iterator)
        length = length or cursors.length_of(_owner(iterator))
        if length is None:
            return cursors.Opaque(iterator, cursors.length_hint(iterator))
        return cursors.Opaque(iterator, max(length - self._taken, 0))

    def _taken_apart(self, iterator: Iterator[Any]) -> Cursor | None:
        match iterator, _made_from(iterator):
            case enumerate(), (inner, index):
                parts = [cursors.Count(itertools.count(index)), self._cursor_for(inner)]
                return cursors.Wrapped(zip(*parts, strict=False), parts)
            case zip(), (*inners, bool(is_strict)):
                parts = list(map(self._cursor_for, inners))
                return cursors.Wrapped(zip(*parts, strict=is_strict), parts)
            case zip(), inners:
                parts = list(map(self._cursor_for, inners))
                return cursors.Wrapped(zip(*parts, strict=False), parts)
            case itertools.islice(), (inner, _, stop, 1, taken):
                part = self._cursor_for(inner)
                return cursors.Wrapped(part, [part], None if stop is None else stop - taken)
        return None


class _InsideBar(Source):
    """Takes the place of a progress bar's iterable until the bar has begun, as `len(bar)` reads that."""

    def __init__(self, bar: Any) -> None:
        super().__init__(bar.iterable)
        self._bar, self._iterable = bar, bar.iterable

    def __iter__(self) -> "_InsideBar":
        if self._bar is not None:
            self._bar.iterable, self._bar = self._iterable, None
        return self


def _owner(iterator: Any) -> Any:
    """The object whose `__iter__` gave this iterator, as far as that shows."""
    if type(iterator) is not types.GeneratorType:
        return iterator
    if not iterator.gi_frame or iterator.gi_code.co_name != "__iter__":
        return None
    variables = iterator.gi_frame.f_locals
    owner = variables.get("self")
    if type(variables) is dict:  # before Python 3.13 it is a copy, and would keep the current batch alive
        variables.clear()
    return owner


def _has_begun(generator: Any) -> bool:
    return generator.gi_frame.f_lineno != generator.gi_code.co_firstlineno


def _made_from(iterator: Any) -> tuple[Any, ...]:
    """The arguments of a built-in iterator, and then its state. Only pickling shows them."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        try:
            _, arguments, *state = iterator.__reduce__()
        except TypeError:  # the iterators of itertools, from Python 3.14 on
            return ()
    return (*arguments, *state)
