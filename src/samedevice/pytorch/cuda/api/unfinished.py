"""Which timed events a GPU would not have come to yet, so that `elapsed_time` must be refused.

On a GPU that is a race, which the host loses if it asks at once. So an event counts as unfinished only
while all of these hold: work is before it on its stream, nothing has waited for it, no operator has run
since, and hardly any time has passed.
"""

import time
from typing import NamedTuple

from samedevice.pytorch.engine import core, waits
from samedevice.pytorch.gpu import card

_Stream = tuple[int, int]  # a GPU, and a stream's id there

_SECONDS_TO_CATCH_UP = 0.005  # in which a GPU may well finish what it was given


class _Counts(NamedTuple):
    """What the process had done when an event was recorded."""

    operators: int
    stream_switches: int
    allocations: int  # on the event's GPU


class _Unfinished(NamedTuple):
    stream: _Stream
    operators: int  # how many had run
    until: float  # by `time.monotonic`


_events: dict[int, _Unfinished] = {}  # by their positions on the timeline
_at_latest_record: dict[_Stream, _Counts] = {}
_busy_until: dict[_Stream, float] = {}  # since the latest wait
_operators_at_latest_wait = 0
_is_listening = False


def note_record(gpu: int, stream_id: int, position: int) -> None:
    """Note that a timed event was recorded."""
    _listen()
    stream, now = (gpu, stream_id), time.monotonic()
    counts = _Counts(core.operators_run(), core.stream_switches(), _allocations(gpu))
    if _was_given_work(stream, counts):
        _busy_until[stream] = max(_busy_until.get(stream, 0), now + _SECONDS_TO_CATCH_UP)
    _at_latest_record[stream] = counts
    for earlier in tuple(_events):
        if not is_unfinished(earlier):
            _events.pop(earlier, None)
    _events[position] = _Unfinished(stream, counts.operators, _busy_until.get(stream, 0))


def note_sleep(cycles: int) -> None:
    """Note that the current stream spins for that many of the GPU's cycles."""
    _listen()
    gpu = core.current_device()
    _busy_until[gpu, core.current_stream(gpu)] = time.monotonic() + cycles / (card().clock_khz * 1000)


def is_unfinished(position: int) -> bool:
    """Whether the event that was recorded at that position is."""
    event = _events.get(position)
    return event is not None and event.operators == core.operators_run() and time.monotonic() < event.until


def _allocations(gpu: int) -> int:
    _small, _large, both_pools, *_ = core.memory_statistics(gpu)
    _current, _peak, made, _freed = both_pools
    return made


def _was_given_work(stream: _Stream, counts: _Counts) -> bool:
    """Whether operators have surely gone to this stream, since its last event and since the last wait."""
    (gpu, stream_id), before = stream, _at_latest_record.get(stream)
    if before is None or counts.operators <= max(before.operators, _operators_at_latest_wait):
        return False
    if counts.stream_switches != before.stream_switches or core.current_stream(gpu) != stream_id:
        return False
    others_in_use = any(core.allocated_bytes(other) for other in range(core.device_count()) if other != gpu)
    return counts.allocations > before.allocations or not others_in_use


def _listen() -> None:
    """Hear of waits from now on. Programs that time nothing are spared that."""
    global _is_listening
    if not _is_listening:
        _is_listening = True
        waits.listen(_waited)


def _waited(gpu: int, stream_id: int, up_to: int, _kind: int) -> None:
    global _operators_at_latest_wait
    _operators_at_latest_wait = core.operators_run()
    _busy_until.clear()
    for position, event in tuple(_events.items()):
        is_its_stream = event.stream == (gpu, stream_id) or (event.stream[0], core.ALL_STREAMS) == (
            gpu,
            stream_id,
        )
        may_follow_its_stream = core.latest_stream_order() > position
        if position <= up_to and (is_its_stream or may_follow_its_stream):
            _events.pop(position, None)


def install() -> None:
    core.on_timed_record(note_record)
    core.on_timed_question(is_unfinished)
