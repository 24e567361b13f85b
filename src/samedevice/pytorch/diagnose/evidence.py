"""What is known about a failure's stray. The rules for causes read this."""

import ast
import dis
import functools
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

import torch

from samedevice.model import ownership
from samedevice.model.places import Place, innermost_user, same_line
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.strays import LazyHolders, Strays
from samedevice.pytorch.tracking import operands, origins
from samedevice.pytorch.tracking.holders import Holders, Holding, Link
from samedevice.pytorch.tracking.operands import Operand
from samedevice.pytorch.tracking.origins import Origin, Step
from samedevice.runtime import source
from samedevice.runtime.objects import is_a
from samedevice.runtime.stacks import Position
from samedevice.syntax import nodes
from samedevice.syntax.sites import Site

StrayFinder = Callable[[Failure, LazyHolders], Strays]


class Evidence:
    """Of several strays, the first is the one that is explained."""

    def __init__(self, failure: Failure, find_strays: StrayFinder, holders: Holders | None = None) -> None:
        self.failure = failure
        if holders:
            self.holders = holders
        self.strays = find_strays(failure, lambda: self.holders)
        self.stray: Operand | None = next(iter(self.strays.operands), None)
        self.origin: Origin | None = self.stray.origin if self.stray else None

    @functools.cached_property
    def holders(self) -> Holders:
        return Holders(self.failure.frames)

    @functools.cached_property
    def holding(self) -> Holding | None:
        """Who keeps the stray, or what it was computed from."""
        return self.holders.of_source(self.stray) if self.stray else None

    @functools.cached_property
    def held_origin(self) -> Origin | None:
        """The history of the tensor that `holding` is about."""
        return origins.origin_of(self.holding.tensor) if self.holding else None

    @property
    def failing_place(self) -> Place | None:
        """The user's innermost line."""
        return self.failure.user_frame.position.place if self.failure.user_frame else None

    @property
    def forward_place(self) -> Place | None:
        """The user's line whose backward pass was running."""
        forward = innermost_user(self.failure.forward_stack)
        return forward.place if forward else None

    @property
    def faulty_place(self) -> Place | None:
        """The user's line whose operator failed, be it in that line's backward pass."""
        return (self.forward_place if self.failure.is_in_backward else None) or self.failing_place

    @property
    def is_activation(self) -> bool:
        """Whether layers that were moved to their GPU on purpose computed the stray."""
        if not self.origin or not self.stray or not self.stray.on_gpu or len(self.origin.steps) == 1:
            return False
        return any(root.by_module_move for root in self.origin.roots)

    @functools.cached_property
    def own_steps(self) -> list[Step]:
        """The stray's history after the last ancestor that the program does move, and so is blameless."""
        steps = self.origin.steps if self.origin else []
        for index in range(len(steps) - 1, 0, -1):
            parent, child = steps[index - 1], steps[index]
            moves = [parent.moved_by]
            # A dataset whose batches are moved is blameless too, unless it is used as it is.
            if not same_line(child.place, self.failing_place):
                moves.append(parent.descendant_moved_by)
            if any(move and move.by_program for move in moves):
                return steps[index:]
        return steps

    @functools.cached_property
    def module_move(self) -> Step | None:
        """The `Module.to` that put the rest of the stray's module, or else the other operands, in place."""
        links = self.holding.links if self.holding else []
        nearby = [operand for link in reversed(links) for operand in _parameters_of(link.holder)]
        for operand in (*nearby, *self.failure.operands):
            if operand.device != self.strays.wanted or not operand.origin:
                continue
            for root in operand.origin.roots:
                if root.is_move and root.by_module_move:
                    return root
        return None

    def assignment(self, link: Link) -> Site | None:
        """The statement that gave `link`'s holder that attribute."""
        return next(self.assignments(link), None)

    def assignments(self, link: Link) -> Iterator[Site]:
        """Each statement that may have done so, the likeliest first."""
        steps = self.held_origin.steps if self.held_origin else []
        were_running = [position for step in reversed(steps) for position in step.stack if position.user]
        for position in (*were_running, *stores_of(type(link.holder), link.attribute)):
            site = source.site_at(position)
            if site and any(
                _is_attribute(target, link.attribute) for target in nodes.targets(site.statement)
            ):
                yield site.at(site.statement)


def methods_of(kind: type) -> list[CodeType]:
    """The code of the methods that the user wrote for a class."""
    members = [member for base in kind.__mro__ for member in vars(base).values()]
    codes = [member.__code__ for member in members if type(member) is FunctionType]
    return [code for code in codes if ownership.may_be_at_fault(code.co_filename)]


def _is_attribute(target: ast.expr, name: str) -> bool:
    return isinstance(target, ast.Attribute) and target.attr == name


def _parameters_of(holder: Any) -> list[Operand]:
    if is_a(holder, torch.optim.Optimizer):
        return operands.within(*(group["params"] for group in holder.param_groups))
    return operands.of_module(holder) if is_a(holder, torch.nn.Module) else []


def stores_of(kind: type, name: str) -> list[Position]:
    """The places in a class's methods that assign an attribute of that name."""
    return [
        Position(code, instruction.offset)
        for code in methods_of(kind)
        for instruction in dis.get_instructions(code)
        if instruction.opname == "STORE_ATTR" and instruction.argval == name
    ]
