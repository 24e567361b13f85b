"""`torch.mps.Event` and `torch.mps.synchronize`. Work is done at once, so an event is only a moment."""

import itertools
import time
from dataclasses import dataclass

from samedevice.pytorch.engine import core
from samedevice.pytorch.engine.natives import nothing, supply
from samedevice.pytorch.engine.waits import Wait


@dataclass
class _Event:
    is_timed: bool
    position: int = 0  # on the core's timeline
    seconds: float | None = None  # None until it is recorded


_events: dict[int, _Event] = {}
_numbers = itertools.count(1)


def _acquire(enable_timing: bool) -> int:
    number = next(_numbers)
    _events[number] = _Event(enable_timing)
    return number


def _record(number: int) -> None:
    _events[number].position, _events[number].seconds = core.timeline_position(), time.perf_counter()


def _wait_until(position: int) -> None:
    core.note_wait(0, core.ALL_STREAMS, position, Wait.REQUESTED)


def _query(number: int) -> bool:
    _wait_until(_events[number].position)  # "finished" is the answer, so the program may rely on it
    return _events[number].seconds is not None


def _milliseconds_between(first: int, second: int) -> float:
    start, end = _events[first], _events[second]
    if not (start.is_timed and end.is_timed) or start.seconds is None or end.seconds is None:
        raise RuntimeError("Events were not created with argument 'enable_timing=True'")
    _wait_until(end.position)
    return (end.seconds - start.seconds) * 1000


def install() -> None:
    supply(
        "only the virtual GPU knows when its work is done",
        _mps_deviceSynchronize=lambda: _wait_until(core.timeline_position()),
        _mps_acquireEvent=_acquire,
        _mps_releaseEvent=lambda number, events=_events: events.pop(number),  # also as Python shuts down
        _mps_recordEvent=_record,
        _mps_waitForEvent=nothing,
        _mps_synchronizeEvent=lambda number: _wait_until(_events[number].position),
        _mps_queryEvent=_query,
        _mps_elapsedTimeOfEvents=_milliseconds_between,
    )
