"""Iterators that know how many items are left, and can pass over some."""

import abc
import itertools
import operator
import time
from collections.abc import Iterator, Sized
from typing import Any

from samedevice.quick import feeds
from samedevice.quick.feeds import Feed

_SECONDS_OF_DRAWING = 1.0  # for all the items that one loop draws only to drop them
_MOST_FETCHED_AHEAD = 2  # by a wrapper of a loader
_MOST_PASSES = 3  # through loaders, one after another, before the iterator is taken to be endless


class Cursor(abc.ABC):
    def __iter__(self) -> "Cursor":
        return self

    @abc.abstractmethod
    def __next__(self) -> Any: ...

    @abc.abstractmethod
    def remaining(self) -> int | None:
        """The number of items left, if that is known."""

    @abc.abstractmethod
    def skip(self, count: int, *, may_draw: bool) -> int:
        """Pass over `count` items, and return how many it was: fewer if the last item came first.

        `may_draw` allows making items only to drop them, for a while.
        """


def length_of(iterable: object) -> int | None:
    try:
        return len(iterable) if isinstance(iterable, Sized) else None
    except (TypeError, NotImplementedError, OverflowError):  # a loader says so of a data set that has none
        return None


def length_hint(iterator: object) -> int | None:
    try:
        hint = operator.length_hint(iterator, -1)
    except (OverflowError, NotImplementedError):
        return None
    return None if hint < 0 else hint


class Indexed(Cursor):
    """Python's own iterator over a range or a sequence, whose position can be set."""

    def __init__(self, iterator: Any) -> None:
        self._iterator = iterator

    def __next__(self) -> Any:
        return next(self._iterator)

    def remaining(self) -> int | None:
        return length_hint(self._iterator)

    def skip(self, count: int, *, may_draw: bool) -> int:
        position = self._iterator.__reduce__()[2]  # None where the iterator forgets what it has given
        self._iterator.__setstate__((position or 0) + count)
        return count


class Count(Cursor):
    """`itertools.count`."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self._iterator = iterator

    def __next__(self) -> Any:
        return next(self._iterator)

    def remaining(self) -> None:
        return None

    def skip(self, count: int, *, may_draw: bool) -> int:
        first, second = next(self._iterator), next(self._iterator)
        self._iterator = itertools.count(first + count * (second - first), second - first)
        return count


class Opaque(Cursor):
    """Any other iterator. If a data loader feeds it, that passes over batches for it.

    Otherwise items are drawn and dropped, for a while. After that, later rounds get earlier rounds' items.
    """

    def __init__(self, iterator: Iterator[Any], remaining: int | None) -> None:
        self._iterator, self._remaining = iterator, remaining
        self._rates: dict[Feed, int] = {}  # the batches that one item takes from each
        self._passes = self._unfed_items = 0
        self._seconds = _SECONDS_OF_DRAWING
        self._is_behind = False  # rounds were skipped whose items are still to come

    def __next__(self) -> Any:
        if self._is_behind and self._remaining == 0:
            raise StopIteration
        self._remaining = self._remaining and self._remaining - 1
        with feeds.counting_draws() as counts:
            item = next(self._iterator)
        self._passes += not counts.keys() <= self._rates.keys()
        self._rates = counts or self._rates
        is_unfed = not counts and all(feed.remaining == 0 for feed in self._rates)
        self._unfed_items = self._unfed_items + 1 if is_unfed else 0
        if self._unfed_items > _MOST_FETCHED_AHEAD:  # it has outlived its loader, as `itertools.cycle` does
            self._rates = {}
        return item

    def remaining(self) -> int | None:
        if self._remaining is not None or self._passes > _MOST_PASSES:
            return self._remaining
        fed = [-(-feed.remaining // rate) for feed, rate in self._rates.items() if feed.remaining is not None]
        return min(fed, default=None)

    def skip(self, count: int, *, may_draw: bool) -> int:
        for feed, rate in self._rates.items():
            feed.position += count * rate
        drawn, latest = self._draw(count) if may_draw and not self._rates else (0, None)
        if latest is not None:
            self._iterator, self._remaining = iter(latest), len(latest)
            return drawn - len(latest)
        self._is_behind |= drawn < count
        self._remaining = self._remaining and self._remaining - count
        return count

    def _draw(self, count: int) -> tuple[int, list[Any] | None]:
        """Drop up to `count` items. Return how many, and if the end came, a list with the last of them."""
        deadline, drawn = time.monotonic() + self._seconds, 0
        latest: list[Any] = []
        while drawn < count and time.monotonic() < deadline:
            try:
                latest = [next(self._iterator)]
            except StopIteration:
                return drawn, latest
            drawn += 1
        self._seconds = deadline - time.monotonic()
        return drawn, None


class Wrapped(Cursor):
    """An iterator around cursors that give it one item each, such as `zip`. It may end after `most`."""

    def __init__(self, iterator: Iterator[Any], parts: list[Cursor], most: int | None = None) -> None:
        self._iterator, self._parts, self._most = iterator, parts, most

    def __next__(self) -> Any:
        if self._most == 0:
            raise StopIteration
        self._most = self._most and self._most - 1
        return next(self._iterator)

    def remaining(self) -> int | None:
        known = [self._most, *(part.remaining() for part in self._parts)]
        return min((left for left in known if left is not None), default=None)

    def skip(self, count: int, *, may_draw: bool) -> int:
        for part in sorted(self._parts, key=lambda part: not isinstance(part, Opaque)):  # they may end first
            count = part.skip(count, may_draw=may_draw)
        self._most = self._most and self._most - count
        return count
