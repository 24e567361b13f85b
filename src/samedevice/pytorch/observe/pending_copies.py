"""Copies to and from pinned memory that a GPU might not have finished, as far as the program can know."""

import math
import os
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from torch.multiprocessing.reductions import StorageWeakRef

from samedevice.pytorch.engine import core
from samedevice.runtime.listeners import Listeners

Stream = tuple[int, int]  # a GPU, and a stream's id there

_MOST_PER_BUFFER = 64  # a program may never wait


@dataclass(eq=False)
class PendingCopy:
    """A copy with `non_blocking=True`, over an `area` of pinned memory."""

    area: range
    download: bool
    stream: Stream
    line: int
    # For each stream that is ordered after the copy, the position on the timeline from which it is.
    followers: dict[Stream, int] = field(default_factory=dict)
    checksum: int | None = None  # of an upload's source, if NumPy can reach it
    pending: bool = True

    def precedes(self, stream: Stream, position: float = math.inf) -> bool:
        """Whether the copy is complete once `stream` has come to `position`."""
        return any(
            since <= position and stream in (follower, (follower[0], core.ALL_STREAMS))
            for follower, since in tuple(self.followers.items())
        )


@dataclass
class _Buffer:
    """A pinned allocation that has pending copies."""

    weak_storage: "weakref.ref[Any]"
    weak_bytes: StorageWeakRef
    address: int
    copies: list[PendingCopy] = field(default_factory=list)

    def storage(self) -> Any:
        """The storage, or None if it has been freed."""
        # In older releases, the Python object can outlive its bytes, and does not keep them until it is told.
        storage = None if self.weak_bytes.expired() else self.weak_storage()
        if storage is not None:
            storage._fix_weakref()
        return storage


# By the start of the pinned allocation. Threads and finalizers change these, so loops take copies.
_buffers: dict[int, _Buffer] = {}

on_change: Listeners[[]] = Listeners()  # told when the first copy begins, and when the last has ended


def install() -> None:
    os.register_at_fork(after_in_child=_forget_all)


def any_pending() -> bool:
    return bool(_buffers)


def in_buffer(start: int) -> Iterator[PendingCopy]:
    """The pending copies in the pinned allocation that begins at `start`."""
    buffer = _buffers.get(start)
    storage = buffer.storage() if buffer else None  # this keeps the bytes while the caller looks at them
    if buffer and storage is not None and storage.data_ptr() == buffer.address:
        yield from tuple(buffer.copies)
    elif buffer:
        _drop(start, buffer)


def everywhere() -> Iterator[tuple[int, PendingCopy]]:
    for start in tuple(_buffers):
        for copy in in_buffer(start):
            yield start, copy


def begin(start: int, storage: Any, new: PendingCopy) -> PendingCopy:
    """Enter a copy, and return its record. A repeat takes the earlier one's, as it cannot end before that."""
    same = (new.area, new.download, new.stream)
    copy = next((old for old in in_buffer(start) if (old.area, old.download, old.stream) == same), new)
    copy.line, copy.followers = new.line, {new.stream: core.timeline_position()}
    if copy is not new:
        return copy
    if (buffer := _buffers.get(start)) is None:
        # Freeing is safe: CUDA's host allocator keeps the memory until its copies are complete.
        weak_storage = weakref.ref(storage, lambda _: _drop(start, buffer))
        buffer = _Buffer(weak_storage, StorageWeakRef(storage), storage.data_ptr())
        _buffers[start] = buffer
        if len(_buffers) == 1:
            on_change.tell()
    buffer.copies.append(copy)
    if len(buffer.copies) > _MOST_PER_BUFFER:
        end(start, buffer.copies[0])
    return copy


def end(start: int, copy: PendingCopy) -> None:
    copy.pending = False
    if buffer := _buffers.get(start):
        buffer.copies = [other for other in buffer.copies if other.pending]
        if not buffer.copies:
            _drop(start, buffer)


def order(waiting_gpu: int, waiter: int, gpu: int, awaited: int, position: int) -> None:
    """Note that what the waiter does from now on comes after the awaited stream's work up to `position`."""
    for _, copy in everywhere():
        if copy.precedes((gpu, awaited), position):
            copy.followers.setdefault((waiting_gpu, waiter), core.timeline_position())


def _drop(start: int, buffer: _Buffer | None) -> None:
    if buffer and _buffers.get(start) is buffer:
        _buffers.pop(start, None)
        for copy in buffer.copies:
            copy.pending = False
        if not _buffers:
            on_change.tell()


def _forget_all() -> None:
    for start, buffer in tuple(_buffers.items()):
        _drop(start, buffer)
