"""Telling from the source which statements move a counter on, or add to a list."""

import ast

from samedevice.syntax import nodes

_ADDING_METHODS = ("append", "extend")
_BOUNDING_FUNCTIONS = ("min", "max")


def added_to(statement: ast.AST) -> list[ast.expr]:
    """What a statement adds to: `n` for `n += 1` or `n = train(n)`, and `log` for `log.append(x)`."""
    match statement:
        case ast.AugAssign(op=ast.Add() | ast.Sub(), target=target):
            return [target]
        case ast.Expr(value=ast.Call(func=ast.Attribute(attr=method, value=target))) if (
            method in _ADDING_METHODS
        ):
            return [target]
        case ast.Assign(value=ast.BinOp(op=ast.Add() | ast.Sub(), left=left, right=right), targets=[target]):
            return [target] if ast.unparse(target) in map(ast.unparse, (left, right)) else []
        case ast.Assign(value=ast.Call() as call) if nodes.called_name(call) not in _BOUNDING_FUNCTIONS:
            given = {argument.id for argument in nodes.arguments(call) if isinstance(argument, ast.Name)}
            return [target for target in nodes.targets(statement) if getattr(target, "id", None) in given]
    return []


def unsteady(tree: ast.AST) -> set[str]:
    """The source of the counters that must not be moved on, although they seem steady for a while.

    One wraps around, as the position in a ring does. Another counts a streak, as of epochs that were no
    better: placeholders make it rise, and moving it on would stop the job early. One whose remainder is taken
    counts steps instead, as those between two updates.
    """
    wrapping, streaks, divided = set(), set(), set()
    for node in ast.walk(tree):
        match node:
            case ast.AugAssign(op=ast.Mod(), target=target):
                wrapping.add(ast.unparse(target))
            case ast.Assign(value=ast.BinOp(op=ast.Mod()), targets=[target]):
                wrapping.add(ast.unparse(target))
            case ast.BinOp(op=ast.Mod(), left=ast.Name() | ast.Attribute() as left):
                divided.add(ast.unparse(left))
            case ast.If(body=body, orelse=[_, *_] as orelse):
                streaks |= (_reset_in(body) & _added_to_in(orelse)) | (_reset_in(orelse) & _added_to_in(body))
    return wrapping | (streaks - divided)


def _reset_in(block: list[ast.stmt]) -> set[str]:
    pairs = [pair for statement in block for pair in nodes.assigned(statement)]
    return {ast.unparse(target) for target, value in pairs if isinstance(value, ast.Constant)}


def _added_to_in(block: list[ast.stmt]) -> set[str]:
    return {ast.unparse(target) for top in block for node in ast.walk(top) for target in added_to(node)}
