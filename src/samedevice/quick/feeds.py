"""Sources of batches that can pass over some without making them, whatever is wrapped around them."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(eq=False)
class Feed:
    """One pass through a data loader. Raising `position` makes the loader pass over that many batches."""

    length: int | None
    position: int = 0

    @property
    def remaining(self) -> int | None:
        return None if self.length is None else max(self.length - self.position, 0)


class _Draws(threading.local):
    counts: dict[Feed, int] | None = None  # the batches that each feed gives, while a cursor is listening


_draws = _Draws()


@contextlib.contextmanager
def counting_draws() -> Iterator[dict[Feed, int]]:
    """Count the batches that each feed gives during the block."""
    outer, _draws.counts = _draws.counts, {}
    try:
        yield _draws.counts
    finally:
        _draws.counts = outer


def note_draw(feed: Feed) -> None:
    if _draws.counts is not None:
        _draws.counts[feed] = _draws.counts.get(feed, 0) + 1
