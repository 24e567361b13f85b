"""Telling listeners when the host waits for a GPU."""

from collections.abc import Callable
from enum import IntEnum

from samedevice.pytorch.engine import core
from samedevice.runtime.listeners import Listeners

# Takes the GPU, the stream, the position on the timeline, and the kind of wait.
WaitListener = Callable[[int, int, int, int], None]

_listeners: Listeners[[int, int, int, int]] = Listeners()
_tell = _listeners.tell  # one object, as the core keeps each that it is given


class Wait(IntEnum):
    """Why the host knows that a stream has come to some point."""

    FORCED = core.FORCED_WAIT  # it needed a value, or made a blocking copy
    REQUESTED = core.REQUESTED_WAIT  # it synchronized with a device or an event
    STREAM = core.STREAM_WAIT  # it synchronized with a stream
    HIDDEN = core.HIDDEN_WAIT  # the driver waited, unknown to torch
    QUERY = core.QUERY_WAIT  # it asked, and was told so


def listen(listener: WaitListener) -> None:
    _listeners.add(listener)
    _connect()


def stop_listening(listener: WaitListener) -> None:
    _listeners.discard(listener)
    _connect()


def _connect() -> None:
    """Have the core call Python only while someone cares, since programs wait often."""
    core.on_wait(_tell if _listeners else None)
