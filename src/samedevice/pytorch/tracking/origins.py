"""Reading what the native core has recorded about where tensors came from."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, final

import torch

from samedevice.model.devices import CPU, Device
from samedevice.model.findings import RemarkKind
from samedevice.model.places import Place, innermost_user
from samedevice.pytorch import gpu, landmarks
from samedevice.pytorch.tracking import core, watched_calls
from samedevice.runtime.objects import is_a
from samedevice.runtime.stacks import Position

_CLOCK_PERIOD = 2**32  # the core's clock wraps around


class CallSite(NamedTuple):
    """What the repeats of a call have in common, as the core's numbers."""

    stack: int
    function: int
    device: int
    source_device: int
    moved_by: int  # another site, or 0
    descendant_moved_by: int
    lifted: int
    narrows: int
    autocast: int


@final
@dataclass(frozen=True)
class Step:
    """One call that made a tensor."""

    site: int
    time: int = 0  # 0 for any of the site's calls

    @property
    def _call_site(self) -> CallSite:
        return CallSite(*core.site(self.site))

    @functools.cached_property
    def stack(self) -> list[Position]:
        return positions_of(self._call_site.stack)

    @property
    def position(self) -> Position | None:
        """The user's innermost expression that was running."""
        return innermost_user(self.stack)

    @property
    def place(self) -> Place | None:
        return self.position.place if self.position else None

    @property
    def function(self) -> str:
        return watched_calls.watched(self._call_site.function).name

    @property
    def makes_tensor(self) -> bool:
        """False for a call that makes a generator, whose device is not recorded."""
        return self._call_site.device != core.NO_DEVICE

    @property
    def device(self) -> Device:
        return _device(self._call_site.device)

    @property
    def source_device(self) -> Device | None:
        """Where the first tensor that went in was, if one did."""
        number = self._call_site.source_device
        return None if number == core.NO_DEVICE else _device(number)

    @property
    def moved_by(self) -> "Step | None":
        """The call that last moved a tensor that this call, or a repeat of it, made."""
        site = self._call_site.moved_by
        return Step(site) if site else None

    @property
    def descendant_moved_by(self) -> "Step | None":
        """As `moved_by`, for a tensor that was computed from one of this call's."""
        site = self._call_site.descendant_moved_by
        return Step(site) if site else None

    @property
    def in_lifted_call(self) -> bool:
        """Whether the project made the call while it worked on a test's tensors on the GPU."""
        return bool(self._call_site.lifted)

    @property
    def narrows(self) -> bool:
        """Whether the call made a tensor of half precision, float16 or bfloat16, from none."""
        return bool(self._call_site.narrows)

    @property
    def narrows_by_autocast(self) -> bool:
        """Whether it was CUDA's autocast that chose the half precision, and not the call's own arguments."""
        computes = self.source_device is not None and self.function not in watched_calls.CASTS
        return bool(self._call_site.autocast) and computes

    @property
    def is_move(self) -> bool:
        return self.function in watched_calls.MOVES and self.source_device not in (None, self.device)

    @property
    def by_module_move(self) -> bool:
        """Whether `Module.to` or its like made the call."""
        return landmarks.MODULE_MOVE.is_in(self.stack)

    @property
    def by_program(self) -> bool:
        """False for a call that we made, to examine a failure or to carry on after it."""
        return not any(watched_calls.handles_failure(position.code) for position in self.stack)

    @property
    def handoff_kind(self) -> RemarkKind | None:
        """`COPIED`, `LOADED` or `BATCHED`, by the outermost handoff inside the user's line."""
        inside = list(itertools.takewhile(lambda position: not position.user, reversed(self.stack)))
        kinds = (watched_calls.handoff_kind(position.code.co_filename) for position in reversed(inside))
        return next(filter(None, kinds), None)

    def age_at(self, later: "Step") -> int:
        return (later.time - self.time) % _CLOCK_PERIOD

    def precedes(self, other: "Step") -> bool:
        return 0 < self.age_at(other) < _CLOCK_PERIOD // 2


@final
@dataclass(frozen=True)
class Origin:
    """A tensor's history. A *root* is a step that made a tensor from none on the same device."""

    steps: list[Step]  # from its main root to the call that made it
    other_roots: list[Step]
    handoff: Step | None  # the latest deepcopy, load or DataLoader batch in its history
    move: Step | None  # the latest copy of it, or of an ancestor, to another device
    idle_move: Step | None  # the latest move that found it on the CPU, and left it there
    narrowed: Step | None  # where its half precision began, on whichever device

    @property
    def root(self) -> Step:
        return self.steps[0]

    @property
    def roots(self) -> list[Step]:
        return [self.root, *self.other_roots]

    @property
    def made(self) -> Step:
        return self.steps[-1]

    @property
    def history(self) -> set[Step]:
        return {*self.steps, *self.other_roots, *filter(None, [self.handoff])}

    def handoff_that(self, kind: RemarkKind) -> Step | None:
        """The handoff, if it is of that kind."""
        return self.handoff if self.handoff and self.handoff.handoff_kind is kind else None


def origin_of(value: Any) -> Origin | None:
    """The history of a tensor, storage or generator, if it was seen being made."""
    if is_a(value, torch.TypedStorage):
        value = value._untyped_storage
    found = core.origin(value._cdata if is_a(value, torch.UntypedStorage) else value)
    if not found:
        return None
    steps, other_roots, *singles = ([Step(*step) for step in part] for part in found)
    return Origin(steps, other_roots, *map(_only, singles))


def all_steps() -> Iterator[Step]:
    """One step for each distinct call that has made a tensor, in the order of their first runs."""
    for site in itertools.count(1):
        try:
            core.site(site)
        except IndexError:
            return
        yield Step(site)


def forward_stack_of(sequence_number: int) -> list[Position]:
    """The stack of the call that made an autograd node, if that was recent."""
    return positions_of(core.forward_stack(sequence_number))


def _only(steps: list[Step]) -> Step | None:
    return steps[0] if steps else None


def positions_of(stack: int) -> list[Position]:
    """An interned stack, outermost first."""
    positions = []
    while stack:
        code, offset, stack = core.stack(stack)
        positions.append(Position(code, offset))
    return positions[::-1]


def _device(number: int) -> Device:
    return gpu.numbered(number) if number >= 0 else CPU
