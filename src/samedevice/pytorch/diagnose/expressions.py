"""Which part of the failing expression stands for which operand."""

import ast
from typing import Any, NamedTuple

import torch

from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.tracking import operands, origins
from samedevice.pytorch.tracking.operands import Operand, memory_of
from samedevice.runtime import source
from samedevice.runtime.objects import evaluate, is_a
from samedevice.syntax import nodes
from samedevice.syntax.sites import Site


class OperandSource(NamedTuple):
    site: Site
    is_exact: bool  # its value is the operand itself, and not a holder or an ingredient of it


def source_of(operand: Operand, failure: Failure) -> OperandSource | None:
    """The part of the user's failing expression that gave an operand, by the surest sign that is found."""
    site, frame = failure.site, failure.user_frame
    if not site or not frame:
        return None
    parts = [site.at(part) for part in _parts(site)]
    values = {part: evaluate(part.node, frame.live) for part in parts}
    if same := [part for part in parts if values[part] is operand.value]:
        rivals = [other for other in failure.operands if other.value is operand.value]
        return OperandSource(_in_turn(same, rivals, operand), is_exact=True)
    if computed := _computed_here(operand, failure, parts):
        return OperandSource(computed, is_exact=True)
    inner_values = {part: [evaluate(node, frame.live) for node in ast.walk(part.node)] for part in parts}
    if views := [
        part for part in parts if any(_shares_memory(value, operand) for value in inner_values[part])
    ]:
        rivals = [other for other in failure.operands if _shares_memory(other.value, operand)]
        called_directly = failure.call is not None and failure.stack[-1].user
        return OperandSource(_in_turn(views, rivals, operand), is_exact=called_directly)
    for part in reversed(parts):  # the callee comes before the object that it belongs to
        if _holds(values[part], operand):
            return OperandSource(part, is_exact=False)
    for part in parts:
        if any(_is_ingredient(value, operand) for value in inner_values[part]):
            return OperandSource(part, is_exact=False)
    return None


def _in_turn(parts: list[Site], rivals: list[Operand], operand: Operand) -> Site:
    """The part for one of several operands that are the same tensor: in `a @ a`, the second is the second."""
    by_start = {(part.node.lineno, part.node.col_offset): part for part in reversed(parts)}
    ordered = [by_start[start] for start in sorted(by_start)]
    return ordered[rivals.index(operand)] if len(ordered) == len(rivals) else parts[0]


def _parts(site: Site) -> list[ast.expr]:
    """The operands of an expression, with those in list displays taken singly."""
    parent = site.parent
    match node := site.node:
        case ast.Call(func=callee):
            receiver = [callee.value] if isinstance(callee, ast.Attribute) else []
            parts = [*nodes.arguments(node), *receiver, callee]
        case ast.Subscript(ctx=ast.Store()) if isinstance(parent, ast.Assign | ast.AugAssign):
            parts = [node.value, node.slice, parent.value]
        case ast.Attribute(ctx=ast.Store()) if isinstance(parent, ast.Assign):
            parts = [node.value, parent.value]
        case ast.For():
            parts = [node.iter]
        case _:
            parts = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
    return [member for part in parts for member in nodes.spread(part)]


def _computed_here(operand: Operand, failure: Failure, parts: list[Site]) -> Site | None:
    """The part whose evaluation made the operand."""
    assert failure.user_frame
    for position in operand.origin.made.stack if operand.origin else ():
        if position.code is failure.user_frame.position.code and (maker := source.site_at(position)):
            around = {outer.node for outer in maker.outwards()}
            if found := next((part for part in parts if part.node in around), None):
                return found
    return None


def _shares_memory(value: Any, operand: Operand) -> bool:
    return is_a(value, torch.Tensor) and memory_of(value) == memory_of(operand.value)


def _holds(value: Any, operand: Operand) -> bool:
    held = operands.of_module(value) if is_a(value, torch.nn.Module) else operands.within(value)
    return any(other.value is operand.value for other in held)


def _is_ingredient(value: Any, operand: Operand) -> bool:
    origin = origins.origin_of(value) if is_a(value, torch.Tensor) else None
    return bool(origin and operand.origin and origin.made in operand.origin.history)
