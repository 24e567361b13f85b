"""Which part of the failing expression stands for which operand."""

import ast
from typing import Any

import torch

from samedevice.pytorch.diagnose import syntax
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.syntax import Node
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.operands import Operand, is_a, memory_of


def expression_of(operand: Operand, failure: Failure) -> tuple[Node | None, bool]:
    """The part, and whether its value is the operand itself and not a holder or an ingredient of it."""
    node, frame = failure.node, failure.user_frame
    if not node or not frame:
        return None, False
    parts = [node.child(each) for each in _parts(node)]
    values = [syntax.evaluate(part.tree, frame.live) for part in parts]
    if same := [part for part, value in zip(parts, values, strict=True) if value is operand.value]:
        return _in_turn(
            same, [each for each in failure.operands if each.value is operand.value], operand
        ), True
    if computed := _computed_here(operand, failure, parts):
        return computed, True
    inner = {part: [syntax.evaluate(each, frame.live) for each in ast.walk(part.tree)] for part in parts}
    if views := [part for part in parts if any(_shares_memory(value, operand) for value in inner[part])]:
        rivals = [each for each in failure.operands if _shares_memory(each.value, operand)]
        return _in_turn(views, rivals, operand), bool(failure.call) and failure.stack[-1].user
    # The callee comes before the object that it belongs to.
    holders = [part for part, value in zip(parts, values, strict=True) if _holds(value, operand)][::-1]
    sources = (each for each in parts if any(_is_ingredient(value, operand) for value in inner[each]))
    return next(iter(holders or sources), None), False


def _in_turn(parts: list[Node], rivals: list[Operand], operand: Operand) -> Node:
    """In `a @ a`, the second part is the second operand."""
    starts = {(part.tree.lineno, part.tree.col_offset): part for part in reversed(parts)}
    ordered = [starts[start] for start in sorted(starts)]
    return ordered[rivals.index(operand)] if len(ordered) == len(rivals) else parts[0]


def _parts(node: Node) -> list[ast.expr]:
    """The operands of an expression, with those in list displays taken singly."""
    match tree := node.tree:
        case ast.Call():
            callee = [tree.func.value, tree.func] if isinstance(tree.func, ast.Attribute) else [tree.func]
            parts = [*tree.args, *(keyword.value for keyword in tree.keywords), *callee]
        case ast.Subscript() if isinstance(node.parent.tree, (ast.Assign, ast.AugAssign)) and isinstance(
            tree.ctx, ast.Store
        ):
            parts = [tree.value, tree.slice, node.parent.tree.value]
        case ast.Attribute(ctx=ast.Store()) if isinstance(node.parent.tree, ast.Assign):
            parts = [tree.value, node.parent.tree.value]
        case ast.For():
            parts = [tree.iter]
        case _:
            parts = [each for each in ast.iter_child_nodes(tree) if isinstance(each, ast.expr)]
    return [
        each for part in parts for each in (part.elts if isinstance(part, (ast.List, ast.Tuple)) else [part])
    ]


def _computed_here(operand: Operand, failure: Failure, parts: list[Node]) -> Node | None:
    """The part whose evaluation made the operand."""
    assert failure.user_frame
    for position in operand.origin.made.stack if operand.origin else ():
        if position.code is failure.user_frame.position.code and (maker := syntax.node_at(position)):
            around = {each.tree for each in maker.ancestors()}
            if part := next((each for each in parts if each.tree in around), None):
                return part
    return None


def _shares_memory(value: Any, operand: Operand) -> bool:
    return is_a(value, torch.Tensor) and memory_of(value) == memory_of(operand.value)


def _holds(value: Any, operand: Operand) -> bool:
    if is_a(value, torch.nn.Module):
        return any(each.value is operand.value for each in operands.of_module(value))
    items = list(value.values()) if type(value) is dict else value
    return any(each.value is operand.value for each in operands.flatten([("", items)]))


def _is_ingredient(value: Any, operand: Operand) -> bool:
    origin = Operand("", value).origin if is_a(value, torch.Tensor) else None
    return bool(origin and operand.origin and origin.made in operand.origin.history)
