"""Copies to and from pinned memory that a GPU might not have finished, as far as the program can know."""

import math
import os
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from samedevice.pytorch.cuda.api.streams import ALL_STREAMS
from samedevice.pytorch.engine.core import core

Stream = tuple[int, int]  # a GPU, and a stream's id there

_MOST_PER_BUFFER = 64  # a program may never wait


@dataclass(eq=False)
class Flight:
    area: range
    download: bool
    stream: Stream
    line: int
    # For each stream that is ordered after the copy, the position on the timeline from which it is.
    followers: dict[Stream, int] = field(default_factory=dict)
    checksum: int | None = None  # of an upload's source, if NumPy can reach it
    pending: bool = True

    def precedes(self, stream: Stream, position: float = math.inf) -> bool:
        return any(
            since <= position and stream in (follower, (follower[0], ALL_STREAMS))
            for follower, since in tuple(self.followers.items())
        )


@dataclass
class _Buffer:
    storage: "weakref.ref[Any]"
    address: int
    flights: list[Flight] = field(default_factory=list)


# By the start of the pinned allocation. Threads and finalizers change these, so loops take copies.
_buffers: dict[int, _Buffer] = {}

on_change: list[Callable[[], None]] = []  # called when the first copy begins, and when the last has ended


def any_pending() -> bool:
    return bool(_buffers)


def in_buffer(start: int) -> Iterator[Flight]:
    buffer = _buffers.get(start)
    storage = buffer.storage() if buffer else None  # this keeps the bytes while the caller looks at them
    if buffer and storage is not None and storage.data_ptr() == buffer.address:
        yield from tuple(buffer.flights)
    elif buffer:
        _drop(start, buffer)


def everywhere() -> Iterator[tuple[int, Flight]]:
    for start in tuple(_buffers):
        for flight in in_buffer(start):
            yield start, flight


def begin(start: int, storage: Any, new: Flight) -> Flight:
    """A repeat of a pending copy takes its place, since the later cannot end before the earlier."""
    same = (new.area, new.download, new.stream)
    flight = next((old for old in in_buffer(start) if (old.area, old.download, old.stream) == same), new)
    flight.line, flight.followers = new.line, {new.stream: core.timeline_position()}
    if flight is not new:
        return flight
    if (buffer := _buffers.get(start)) is None:
        # Freeing is safe: CUDA's host allocator keeps the memory until its copies are complete.
        buffer = _Buffer(weakref.ref(storage, lambda _: _drop(start, buffer)), storage.data_ptr())
        _buffers[start] = buffer
        if len(_buffers) == 1:
            _announce()
    buffer.flights.append(flight)
    if len(buffer.flights) > _MOST_PER_BUFFER:
        end(start, buffer.flights[0])
    return flight


def end(start: int, flight: Flight) -> None:
    flight.pending = False
    if buffer := _buffers.get(start):
        buffer.flights = [each for each in buffer.flights if each.pending]
        if not buffer.flights:
            _drop(start, buffer)


def order(waiting_gpu: int, waiter: int, gpu: int, awaited: int, position: int) -> None:
    """What the waiter does from now on comes after what the awaited stream had been given by `position`."""
    for _, flight in everywhere():
        if flight.precedes((gpu, awaited), position):
            flight.followers.setdefault((waiting_gpu, waiter), core.timeline_position())


def _drop(start: int, buffer: _Buffer | None) -> None:
    if buffer and _buffers.get(start) is buffer:
        _buffers.pop(start, None)
        for flight in buffer.flights:
            flight.pending = False
        if not _buffers:
            _announce()


def _announce() -> None:
    for callback in on_change:
        callback()


def _forget_all() -> None:
    for start, buffer in tuple(_buffers.items()):
        _drop(start, buffer)


os.register_at_fork(after_in_child=_forget_all)
