"""What the rules for causes read, and what they answer."""

import ast
import dis
import functools
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

import torch

from samedevice.model import ownership
from samedevice.model.findings import Remark, note  # noqa: F401
from samedevice.model.places import Place
from samedevice.pytorch.diagnose import strays, syntax
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.holders import Holders, Holding, Link
from samedevice.pytorch.tracking.operands import Operand
from samedevice.pytorch.tracking.origins import Origin, Position, Step


@dataclass
class Cause:
    code: str
    place: Place | None
    text: str  # what happened there
    remarks: list[Remark] = field(default_factory=list)
    steps: list[Remark] = field(default_factory=list)  # what befell the stray, besides the calls that made it
    # Strays that one edit repairs, such as the layers of one list, have the same group.
    group: object = None


class Evidence:
    def __init__(self, failure: Failure) -> None:
        self.failure = failure
        self.verdict = strays.judge(failure, lambda: self.holders)
        self.stray: Operand | None = next(iter(self.verdict.strays), None)
        self.origin: Origin | None = self.stray and self.stray.origin

    @functools.cached_property
    def holders(self) -> Holders:
        return Holders(self.failure.frames)

    @functools.cached_property
    def holding(self) -> Holding | None:
        """Who keeps the stray, or what it was computed from."""
        return self.stray and self.holders.of_source(self.stray)

    @functools.cached_property
    def held_origin(self) -> Origin | None:
        return self.holding and Operand("", self.holding.tensor).origin

    @property
    def failing_place(self) -> Place | None:
        return self.failure.user_frame and self.failure.user_frame.position.place

    @property
    def is_activation(self) -> bool:
        """Whether layers that were moved to their GPU on purpose computed the stray."""
        origin = self.origin
        if not origin or not self.stray or not self.stray.on_gpu or len(origin.steps) == 1:
            return False
        return any(root.by_module_move for root in (origin.root, *origin.other_roots))

    @functools.cached_property
    def own_steps(self) -> list[Step]:
        """The stray's history after the last ancestor that the program does move, and so is blameless."""
        steps = self.origin.steps if self.origin else []
        for index in range(len(steps) - 1, 0, -1):
            parent, child = steps[index - 1 : index + 1]
            # A dataset whose batches are moved is blameless too, unless it is used as it is.
            on_failing_line = _line(child.place) == _line(self.failing_place)
            moves = [parent.moved_by, None if on_failing_line else parent.descendant_moved_by]
            if any(move and not _is_ours(move) for move in moves):
                return steps[index:]
        return steps

    @functools.cached_property
    def module_move(self) -> Step | None:
        """The `Module.to` that put the rest of the stray's module, or else the other operands, in place."""
        holders = [link.holder for link in reversed(self.holding.links)] if self.holding else []
        nearby = [each for holder in holders for each in _parameters_of(holder)]
        for operand in (*nearby, *self.failure.operands):
            origin = operand.origin if operand.device == self.verdict.wanted else None
            for root in (origin.root, *origin.other_roots) if origin else ():
                if root.is_move and root.by_module_move:
                    return root
        return None

    def assignment(self, link: Link) -> syntax.Node | None:
        """The statement that gave `link`'s holder that attribute."""
        name = link.suffix.lstrip(".")
        running = [
            position
            for step in (self.held_origin.steps[::-1] if self.held_origin else [])
            for position in step.stack
        ]
        for position in (*filter(lambda each: each.user, running), *_stores(type(link.holder), name)):
            node = syntax.node_at(position)
            statement = node and node.enclosing(ast.stmt)
            if statement and any(
                isinstance(each, ast.Attribute) and each.attr == name for each in assigned_by(statement)
            ):
                return statement
        return None


def _line(place: Place | None) -> tuple[str, int] | None:
    return (place.file, place.line) if place else None


def _parameters_of(holder: Any) -> list[Operand]:
    if operands.is_a(holder, torch.optim.Optimizer):
        return list(operands.flatten(("", group["params"]) for group in holder.param_groups))
    return operands.of_module(holder) if operands.is_a(holder, torch.nn.Module) else []


def assigned_by(statement: syntax.Node) -> list[ast.expr]:
    tree = statement.tree
    targets = [tree.target] if isinstance(tree, ast.AnnAssign) else getattr(tree, "targets", [])
    return [
        each for target in targets for each in (target.elts if isinstance(target, ast.Tuple) else [target])
    ]


def methods_of(kind: type) -> list[CodeType]:
    """The code of the methods that the user wrote for a class."""
    methods = [each for base in kind.__mro__ for each in vars(base).values() if type(each) is FunctionType]
    return [each.__code__ for each in methods if ownership.is_users(each.__code__.co_filename)]


def _stores(kind: type, name: str) -> list[Position]:
    return [
        Position(code, instruction.offset)
        for code in methods_of(kind)
        for instruction in dis.get_instructions(code)
        if instruction.opname == "STORE_ATTR" and instruction.argval == name
    ]


def _is_ours(step: Step) -> bool:
    """Whether --keep-going made this move, and not the program."""
    return any(
        position.code.co_name == "carry_on" and ownership.is_ours(position.code.co_filename)
        for position in step.stack
    )


def in_words(device: str | None) -> str:
    return "the CPU" if device == "cpu" else device if device and ":" in device else "the GPU"
