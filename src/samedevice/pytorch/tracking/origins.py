"""Reading what the native core has recorded."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple, final

import torch

from samedevice.model import ownership
from samedevice.model.places import Place
from samedevice.pytorch.tracking import watched_calls
from samedevice.runtime import stacks

_DEVICES = {-1: "cpu", -2: None}
_CLOCK = 2**32


class Position(NamedTuple):
    code: CodeType
    offset: int

    @property
    def user(self) -> bool:
        return ownership.is_users(self.code.co_filename)

    @property
    def place(self) -> Place:
        return stacks.Position(self.code, self.offset).place

    @property
    def runs_module(self) -> bool:
        return self.is_in("nn/modules/module.py", "_call_impl")

    def is_in(self, file_ending: str, *functions: str) -> bool:
        return self.code.co_filename.endswith(file_ending) and (
            not functions or self.code.co_name in functions
        )


def positions(stack: int) -> list[Position]:
    """An interned stack, outermost first."""
    found = []
    while stack:
        code, offset, stack = watched_calls.core.stack(stack)
        found.append(Position(code, offset))
    return found[::-1]


def innermost_users(stack: list[Position]) -> Position | None:
    return next((position for position in reversed(stack) if position.user), None)


@final
@dataclass(frozen=True)
class Step:
    """One call that made a tensor."""

    site: int
    time: int = 0  # 0 for any of the site's calls

    @functools.cached_property
    def stack(self) -> list[Position]:
        return positions(watched_calls.core.site(self.site)[0])

    @property
    def function(self) -> str:
        return watched_calls.functions[watched_calls.core.site(self.site)[1]].name

    @property
    def device(self) -> str | None:
        return _device(watched_calls.core.site(self.site)[2])

    @property
    def source_device(self) -> str | None:
        """Where the first tensor that went in was, if one did."""
        return _device(watched_calls.core.site(self.site)[3])

    @property
    def moved_by(self) -> "Step | None":
        """The call that last moved a tensor that this call, or a repeat of it, made."""
        site = watched_calls.core.site(self.site)[4]
        return Step(site) if site else None

    @property
    def descendant_moved_by(self) -> "Step | None":
        site = watched_calls.core.site(self.site)[5]
        return Step(site) if site else None

    @property
    def is_move(self) -> bool:
        return self.function in watched_calls.MOVES and self.source_device not in (None, self.device)

    @property
    def by_module_move(self) -> bool:
        return any(position.is_in("nn/modules/module.py", "_apply") for position in self.stack)

    @property
    def position(self) -> Position | None:
        return innermost_users(self.stack)

    @property
    def place(self) -> Place | None:
        return self.position.place if self.position else None

    @property
    def handoff_kind(self) -> str | None:
        """`copied`, `loaded` or `batched`, by the outermost handoff inside the user's line."""
        inside = self.stack[max((i + 1 for i, each in enumerate(self.stack) if each.user), default=0) :]
        return next(
            filter(None, (watched_calls.handoff_kind(each.code.co_filename) for each in inside)), None
        )

    def age_at(self, later: "Step") -> int:
        return (later.time - self.time) % _CLOCK

    def precedes(self, other: "Step") -> bool:
        return 0 < self.age_at(other) < _CLOCK // 2


@final
@dataclass(frozen=True)
class Origin:
    steps: list[Step]  # oldest first
    other_roots: list[Step]
    handoff: Step | None  # the latest deepcopy, load or DataLoader batch in its history
    move: Step | None  # the latest copy of it, or of an ancestor, to another device
    idle_move: Step | None  # the latest move that found it on the CPU, and left it there

    @property
    def root(self) -> Step:
        return self.steps[0]

    @property
    def made(self) -> Step:
        return self.steps[-1]

    @property
    def history(self) -> set[Step]:
        return {*self.steps, *self.other_roots, *filter(None, [self.handoff])}


def origin_of(value: Any) -> Origin | None:
    """The history of a tensor, storage or generator, if it was seen being made."""
    if issubclass(type(value), torch.TypedStorage):
        value = value._untyped_storage
    found = watched_calls.core.origin(
        value._cdata if issubclass(type(value), torch.UntypedStorage) else value
    )
    if not found:
        return None
    steps, other_roots, *optional = ([Step(*step) for step in part] for part in found)
    return Origin(steps, other_roots, *(next(iter(each), None) for each in optional))


def all_steps() -> Iterator[Step]:
    """One step for each distinct call that has made a tensor, in the order of their first runs."""
    for site in itertools.count(1):
        try:
            watched_calls.core.site(site)
        except IndexError:
            return
        yield Step(site)


def forward_stack(node: Any) -> list[Position]:
    """The stack of the call that made an autograd node, if that was recent."""
    return positions(watched_calls.core.forward_stack(node._sequence_nr()))


def _device(number: int) -> str | None:
    return _DEVICES.get(number, f"cuda:{number}")
