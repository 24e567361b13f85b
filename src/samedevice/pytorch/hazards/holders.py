"""Which lines hold GPU memory, and which hold more each time that they run."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import NamedTuple

from samedevice.findings.model import Note, Place
from samedevice.pytorch.core import core
from samedevice.pytorch.cuda_api.memory import format_size
from samedevice.pytorch.hazards import lines
from samedevice.session import journal

_STEADY_RISES = 8
_RECENT = 0.75  # growth has stopped unless it reaches this share of the run's allocations
_LEAST_NOTED_GROWTH = 2**20


class Holder(NamedTuple):
    place: Place | None
    size: int


class Growth(NamedTuple):
    place: Place | None
    rises: int
    size: int


@dataclass
class _History:
    """What a line held at the start of each of its visits, less the levels that it has since gone under."""

    levels: list[int] = field(default_factory=list)
    visit: int = 0
    last_rise: int = 0
    comes_in_waves: bool = False  # it has let a long rise go again, as at the end of an epoch

    @property
    def rises(self) -> int:
        return len(self.levels) - 1

    @property
    def growth(self) -> int:
        return self.levels[-1] - self.levels[0]

    def add(self, level: int) -> None:
        levels, before = self.levels, len(self.levels)
        while levels and levels[-1] >= level:
            levels.pop()
        levels.append(level)
        if len(levels) > before:
            self.last_rise = _allocations
        self.comes_in_waves |= before - len(levels) >= _STEADY_RISES


on_allocation: list[Callable[[int, int, int], None]] = []  # the GPU, the size, and all that is now allocated

_histories: defaultdict[tuple[int, int], _History] = defaultdict(_History)
_allocations = _visit = 0
_last_call: object = None


def install() -> None:
    core.on_allocation(_allocated)
    journal.before_report(_note_growth)


def _outer_call(frame: FrameType) -> object:
    """Tells one call of a model or of a library from the next, as growth within one call is no leak."""
    stack = list(lines.outwards(frame))
    callers = [each.f_back for each in stack if lines.calls_module(each)]
    if callers:  # the caller of `_call_impl` is torch's `__call__`
        outer = (callers[-1] and callers[-1].f_back) or frame
    elif lines.is_users(frame):
        return object()
    else:
        outer = next(filter(lines.is_users, stack), frame)
    return id(outer.f_code), outer.f_lasti


def _allocated(gpu: int, size: int, total: int) -> int:
    global _allocations, _visit, _last_call
    for listener in on_allocation:
        listener(gpu, size, total)
    if (frame := lines.program_frame()) is None:
        return 0
    _allocations += 1
    if (call := _outer_call(frame)) != _last_call:
        _visit, _last_call = _visit + 1, call
    line = lines.number_of(frame)
    history = _histories[gpu, line]
    if history.visit != _visit:
        history.visit = _visit
        history.add(core.held_bytes(gpu).get(line, 0))
    return line


def largest(gpu: int) -> list[Holder]:
    holders = [Holder(lines.place(line), size) for line, size in core.held_bytes(gpu).items() if size]
    return sorted(holders, key=lambda holder: -holder.size)


def _growing(gpu: int) -> dict[int, _History]:
    """By line, with the greatest growth first."""
    growing = [
        (line, past)
        for (index, line), past in tuple(_histories.items())
        if index == gpu and past.rises >= _STEADY_RISES and past.last_rise >= _RECENT * _allocations
    ]
    return dict(sorted(growing, key=lambda entry: -entry[1].growth))


def fastest_growth(gpu: int) -> Growth | None:
    """Of the lines whose tensors are still there."""
    held = core.held_bytes(gpu)
    for line, past in _growing(gpu).items():
        if held.get(line, 0) >= past.levels[-1]:
            return Growth(lines.place(line), past.rises, past.growth)
    return None


def _note_growth() -> None:
    for gpu in sorted({gpu for gpu, _ in tuple(_histories)}):
        for line, past in _growing(gpu).items():
            if past.growth >= _LEAST_NOTED_GROWTH and not past.comes_in_waves:
                kept = f"{format_size(past.growth)} is kept from {past.rises:,} runs of this line"
                message = f"memory on cuda:{gpu} grows steadily: {kept}"
                journal.record_note(Note("memory-growth", message, lines.place(line)))
