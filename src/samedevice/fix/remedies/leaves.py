"""Repairs for a tensor that is moved after it was set up for training.

The moved copy is a result, and no leaf of the graph: no module registers it, and no optimizer takes it.
"""

import ast
from collections.abc import Iterator

from samedevice.fix import bindings
from samedevice.fix.edit_sites import EditSite, calls_in
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.remedies.placing import set_device
from samedevice.fix.workspace import Change
from samedevice.model.findings import RemarkKind
from samedevice.syntax import nodes, torch_api


def keep_leaf(bug: LocatedBug) -> Iterator[Change]:
    """Drop the move, or make it before the tensor becomes a parameter or asks for gradients."""
    for call in calls_in([*bug.causes, *bug.history(RemarkKind.MOVED, RemarkKind.ASSIGNED)]):
        if torch_api.is_move(call.node):
            yield from _move_earlier(call, made=bindings.resolved(call.at(nodes.receiver(call.node))))


def _move_earlier(move: EditSite, made: EditSite) -> Iterator[Change]:
    editor, destination = move.editor, torch_api.destination(move.node)
    same_move = move.text[move.text.rindex(f".{nodes.method(move.node)}") :]  # `.to(device)`
    without_move = editor.unchain(move.node)

    if made.callee in torch_api.PARAMETER and made.node.args:
        if any(nodes.own_attribute(target) for target, _ in nodes.assigned(move.statement)):
            yield Change("let the parameter move with its module", without_move, needs_follow_up=True)
        splices = without_move + editor.chain(made.node.args[0], same_move)
        yield Change("move the data, then make it a parameter", splices)
    elif made.callee in torch_api.FACTORIES and destination and torch_api.is_device(destination):
        splices = without_move + set_device(made, move.at(destination).text)
        yield Change("make the tensor on its device, so that it stays a leaf", splices)

    description = "move the tensor before it asks for gradients"
    if nodes.method(made.node) == "requires_grad_":
        yield Change(description, without_move + editor.chain(nodes.receiver(made.node), same_move))
    elif isinstance(made.node, ast.Call) and nodes.keyword(made.node, "requires_grad"):
        splices = editor.remove_keyword(made.node, "requires_grad")
        yield Change(description, splices + editor.chain(move.node, ".requires_grad_()"))
