"""Finding the variable that keeps tensors of past steps, with their graphs."""

import ast
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import torch

from samedevice.model.findings import Remark, RemarkKind
from samedevice.model.places import Place
from samedevice.pytorch.gpu import is_on_gpu
from samedevice.pytorch.tracking.members import CONTAINERS, members_of
from samedevice.runtime import source, stacks
from samedevice.runtime.objects import is_a, variables_of
from samedevice.runtime.stacks import Frame
from samedevice.syntax import nodes

_FEWEST_KEPT = 3
_MOST_ITEMS = 50_000  # of one variable, which may be a data set


def find_keeper(error: BaseException) -> Remark | None:
    """A remark about the variable that keeps most, in the frames that an error has passed through.

    Call it only for an error that has ended something, since reading a frame's variables keeps them alive.
    """
    most, keeper = _FEWEST_KEPT - 1, None
    for frame in stacks.traceback_frames(error):
        for name, value in variables_of(frame.live).items() if frame.user else ():
            graphs, terms = _graphs_in(value), _terms_of(value)
            if (graphs or terms) > most:
                most = graphs or terms
                kept = f"keeps {most:,} tensors" if graphs else f"is a sum that keeps {most:,} terms"
                keeper = Remark(
                    RemarkKind.KEEPER, f"`{name}` {kept} with their graphs", _extended_at(frame, name)
                )
    return keeper


def _has_graph(value: Any) -> bool:
    return is_a(value, torch.Tensor) and is_on_gpu(value) and value.grad_fn is not None


def _graphs_in(value: Any) -> int:
    return sum(map(_has_graph, itertools.islice(_items(value, depth=2), _MOST_ITEMS)))


def _items(value: Any, depth: int) -> Iterator[Any]:
    for member in members_of(value, _MOST_ITEMS) if depth and is_a(value, CONTAINERS) else ():
        yield member.value
        yield from _items(member.value, depth - 1)


def _terms_of(value: Any) -> int:
    """How long a chain of additions made a scalar."""
    node = value.grad_fn if _has_graph(value) and value.numel() == 1 else None
    terms = 0
    while node is not None and node.name().startswith("AddBackward"):
        node, terms = node.next_functions[0][0], terms + 1
    return terms


def _extended_at(frame: Frame, name: str) -> Place | None:
    """The line of the frame's function that adds to `name`, if just one does."""
    site = source.site_at(frame.position)
    found = [node for node in nodes.own_nodes(site.scope) if _adds_to(node, name)] if site else []
    if not site or len(found) != 1:
        return None
    return dataclasses.replace(site.at(found[0]).place, span=None)


def _adds_to(statement: ast.AST, name: str) -> bool:
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=target, attr="append" | "extend"))):
            return _container_name(target) == name
        case ast.AugAssign(target=target, op=ast.Add()) | ast.Assign(targets=[ast.Subscript() as target]):
            return _container_name(target) == name
        case ast.Assign(targets=[target], value=ast.BinOp(op=ast.Add()) as total):
            return nodes.dotted(target) == name and name in map(nodes.dotted, ast.walk(total))
    return False


def _container_name(node: ast.expr) -> str:
    """`self.losses` for that, and for `self.losses["train"]`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return nodes.dotted(node)
