"""Which lines hold GPU memory, and which hold more each time that they run."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import NamedTuple

from samedevice.model.codes import Code
from samedevice.model.places import Place
from samedevice.model.report import Note
from samedevice.pytorch.cuda.api.memory import format_size
from samedevice.pytorch.engine.core import core
from samedevice.pytorch.observe import line_numbers
from samedevice.runtime import stacks
from samedevice.runtime.journal import journal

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

# By GPU, line, and the expression that called the model or library.
_histories: defaultdict[tuple[int, int, object], _History] = defaultdict(_History)
_expressions: dict[tuple[str, int, int], object] = {}
_allocations = _visit = 0
_last_call: object = None


def install() -> None:
    core.on_allocation(_allocated)
    journal.before_report.add(_note_growth)


def _outer_call(frame: FrameType) -> tuple[FrameType, object]:
    """The caller of the model or library, and what tells this call from its last, if anything does.

    Growth within one call is no leak: it is the layers of a model, or the state of an optimizer.
    """
    stack = list(line_numbers.outwards(frame))
    if calls := list(filter(line_numbers.calls_module, stack)):
        caller = stack[min(stack.index(calls[-1]) + 2, len(stack) - 1)]  # beyond torch's `__call__`
        return caller, calls[-1].f_locals.setdefault("__samedevice_call__", object())
    caller = next(filter(line_numbers.is_users, stack), frame)
    return caller, object() if caller is frame else None


def _expression(frame: FrameType) -> object:
    """Not its offset, which changes when Python specializes the instruction."""
    key = (frame.f_code.co_filename, frame.f_lineno, frame.f_lasti)
    if key not in _expressions:
        _expressions[key] = (*key[:2], stacks.Position(frame.f_code, frame.f_lasti).place.span)
    return _expressions[key]


def _allocated(gpu: int, size: int, total: int) -> int:
    global _allocations, _visit, _last_call
    for listener in on_allocation:
        listener(gpu, size, total)
    if (frame := line_numbers.program_frame()) is None:
        return 0
    _allocations += 1
    caller, token = _outer_call(frame)
    line, expression = line_numbers.number_of(frame), _expression(caller)
    if (expression, token) != _last_call:
        _visit, _last_call = _visit + 1, (expression, token)
    history = _histories[gpu, line, expression]
    if history.visit != _visit:
        history.visit = _visit
        history.add(core.held_bytes(gpu).get(line, 0))
    return line


def largest(gpu: int) -> list[Holder]:
    holders = [Holder(line_numbers.place(line), size) for line, size in core.held_bytes(gpu).items() if size]
    return sorted(holders, key=lambda holder: -holder.size)


def _growing(gpu: int) -> dict[int, _History]:
    """For each line that is growing, the history that has grown most."""
    growing = [
        (line, past)
        for (index, line, _), past in tuple(_histories.items())
        if index == gpu and past.rises >= _STEADY_RISES and past.last_rise >= _RECENT * _allocations
    ]
    return dict(sorted(growing, key=lambda entry: entry[1].growth))


def fastest_growth(gpu: int) -> Growth | None:
    """Of the lines whose tensors are still there."""
    held = core.held_bytes(gpu)
    for line, past in sorted(_growing(gpu).items(), key=lambda entry: -entry[1].growth):
        if held.get(line, 0) >= past.levels[-1]:
            return Growth(line_numbers.place(line), past.rises, past.growth)
    return None


def _note_growth() -> None:
    for gpu in sorted({gpu for gpu, *_ in tuple(_histories)}):
        for line, past in _growing(gpu).items():
            if past.growth >= _LEAST_NOTED_GROWTH and not past.comes_in_waves:
                kept = f"{format_size(past.growth)} is kept from {past.rises:,} runs of this line"
                message = f"memory on cuda:{gpu} grows steadily: {kept}"
                journal.record_note(Note(Code.MEMORY_GROWTH, message, line_numbers.place(line)))
