"""Which lines hold GPU memory, and which hold more each time that they run."""

from collections import defaultdict
from dataclasses import dataclass, field
from types import FrameType

from samedevice.model.codes import Code
from samedevice.model.report import Note
from samedevice.pytorch import landmarks, program_stack
from samedevice.pytorch.engine import core
from samedevice.pytorch.gpu import numbered
from samedevice.pytorch.incidents import Growth, HeldMemory
from samedevice.pytorch.observe import line_numbers
from samedevice.pytorch.sizes import format_size
from samedevice.runtime import stacks
from samedevice.runtime.journal import journal
from samedevice.runtime.listeners import Listeners

_STEADY_RISES = 8
_RECENT = 0.75  # growth has stopped unless it reaches this share of the run's allocations
_LEAST_NOTED_GROWTH = 2**20


@dataclass
class _History:
    """The bytes that a line held at the start of each visit, without the levels that it has since gone under.

    A *visit* is one call, by the user's code, of a model or a library.
    """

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
            self.last_rise = _clock.allocations
        self.comes_in_waves |= before - len(levels) >= _STEADY_RISES


@dataclass
class _Clock:
    allocations: int = 0
    visit: int = 0
    visiting: object = None  # what tells the current visit from the next


# Told the GPU, the size, and all that is now allocated.
on_allocation: Listeners[[int, int, int]] = Listeners()

# By GPU, line, and the expression that called the model or library.
_histories: defaultdict[tuple[int, int, object], _History] = defaultdict(_History)
_expressions: dict[tuple[str, int, int], object] = {}
_clock = _Clock()


def install() -> None:
    core.on_allocation(_allocated)
    journal.before_report.add(_note_growth)


def _outer_call(frame: FrameType) -> tuple[FrameType, object]:
    """The caller of the model or library, and what tells this call from its last, if anything does.

    Growth within one call is no leak: it is the layers of a model, or the state of an optimizer.
    """
    stack = list(stacks.outwards(frame))
    calls = [outer for outer in stack if landmarks.MODULE_CALL.matches(outer.f_code)]
    beyond = stack[stack.index(calls[-1]) :] if calls else []
    if passes := [outer for outer in beyond if landmarks.RUN_BACKWARD.matches(outer.f_code)]:
        stack = stack[stack.index(passes[-1]) :]  # it calls checkpointed layers again, one after another
    elif calls:
        caller = stack[min(stack.index(calls[-1]) + 2, len(stack) - 1)]  # beyond torch's `__call__`
        # Frames take no weak reference and their ids are reused, so the token is kept in the frame itself.
        return caller, calls[-1].f_locals.setdefault("__samedevice_call__", object())
    caller = next(filter(stacks.is_users, stack), frame)
    return caller, object() if caller is frame else None


def _expression(frame: FrameType) -> object:
    """A key for the running expression. Its offset will not do, as Python's specializing changes that."""
    key = (frame.f_code.co_filename, frame.f_lineno, frame.f_lasti)
    if key not in _expressions:
        _expressions[key] = (*key[:2], stacks.Position.of(frame).place.span)
    return _expressions[key]


def _allocated(gpu: int, size: int, total: int) -> int:
    """Follow an allocation, and return the number of the line under which the ledger is to book it."""
    on_allocation.tell(gpu, size, total)
    if (frame := program_stack.innermost_frame()) is None:
        return 0
    _clock.allocations += 1
    caller, token = _outer_call(frame)
    line, expression = line_numbers.number_of(frame), _expression(caller)
    if (expression, token) != _clock.visiting:
        _clock.visit, _clock.visiting = _clock.visit + 1, (expression, token)
    history = _histories[gpu, line, expression]
    if history.visit != _clock.visit:
        history.visit = _clock.visit
        history.add(core.held_bytes(gpu).get(line, 0))
    return line


def largest(gpu: int) -> list[HeldMemory]:
    held = [HeldMemory(line_numbers.place(line), size) for line, size in core.held_bytes(gpu).items() if size]
    return sorted(held, key=lambda memory: -memory.size)


def _growing(gpu: int) -> dict[int, _History]:
    """For each line that is growing, the history that has grown most."""
    growing = [
        (line, history)
        for (index, line, _), history in tuple(_histories.items())
        if index == gpu
        and history.rises >= _STEADY_RISES
        and history.last_rise >= _RECENT * _clock.allocations
    ]
    return dict(sorted(growing, key=lambda entry: entry[1].growth))


def fastest_growth(gpu: int) -> Growth | None:
    """The line that has grown most, of those whose tensors are still there."""
    held = core.held_bytes(gpu)
    for line, history in sorted(_growing(gpu).items(), key=lambda entry: -entry[1].growth):
        if held.get(line, 0) >= history.levels[-1]:
            return Growth(line_numbers.place(line), history.rises, history.growth)
    return None


def _note_growth() -> None:
    for gpu in sorted({gpu for gpu, *_ in tuple(_histories)}):
        for line, history in _growing(gpu).items():
            if history.growth >= _LEAST_NOTED_GROWTH and not history.comes_in_waves:
                kept = f"{format_size(history.growth)} is kept from {history.rises:,} runs of this line"
                message = f"memory on {numbered(gpu)} grows steadily: {kept}"
                journal.record_note(Note(Code.MEMORY_GROWTH, message, line_numbers.place(line)))
