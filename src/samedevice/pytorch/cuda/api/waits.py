"""Telling listeners when the host waits for a GPU, and `torch.cuda.set_sync_debug_mode`."""

import warnings
from collections.abc import Callable
from enum import IntEnum

from samedevice.pytorch.cuda.api.natives import supply
from samedevice.pytorch.engine import core
from samedevice.runtime.listeners import Listeners

# Takes the GPU, the stream, the position on the timeline, and the kind of wait.
WaitListener = Callable[[int, int, int, int], None]

_MODES = _SILENT, _WARN, _RAISE = range(3)
_COMPLAINT = "called a synchronizing CUDA operation"

_listeners: Listeners[[int, int, int, int]] = Listeners()
_mode = _SILENT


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
    core.on_wait(_waited if _listeners or _mode else None)


def _waited(gpu: int, stream: int, position: int, kind: int) -> None:
    if _mode and kind in (Wait.FORCED, Wait.STREAM):
        if _mode == _RAISE:
            raise RuntimeError(_COMPLAINT)
        warnings.warn(_COMPLAINT, stacklevel=2 if kind == Wait.FORCED else 3)
    _listeners.tell(gpu, stream, position, kind)


def _set_mode(mode: int) -> None:
    global _mode
    if not isinstance(mode, int):
        raise RuntimeError("invalid argument to set_sync_debug_mode")
    if mode not in _MODES:
        raise RuntimeError("invalid value of debug_mode, expected one of 0,1,2")
    _mode = mode
    _connect()


def install() -> None:
    supply(
        "only the virtual GPU knows when the host waits for it",
        _cuda_set_sync_debug_mode=_set_mode,
        _cuda_get_sync_debug_mode=lambda: _mode,
    )
