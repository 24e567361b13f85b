"""Why a tensor that a module holds did not move with it."""

import ast
from typing import Any

import torch

from samedevice.findings.model import Remark
from samedevice.pytorch.diagnose import operands, syntax
from samedevice.pytorch.diagnose.causes.evidence import Cause, Evidence, in_words, methods_of, note
from samedevice.pytorch.diagnose.holders import Holding, Link
from samedevice.pytorch.diagnose.operands import is_a
from samedevice.pytorch.diagnose.tracking.origins import Origin, Position, Step


def explain(evidence: Evidence, origin: Origin) -> Cause | None:
    holding = evidence.holding
    if not holding or not holding.modules:
        return None
    origin = evidence.held_origin or origin
    if link := unregistering_link(holding):
        return _unregistered(evidence, origin, link)
    top = holding.modules[0]
    move = evidence.module_move
    partly_moved = any(each.device == evidence.verdict.wanted for each in operands.of_module(top))
    if is_plain_attribute(holding):
        return explain_attribute(evidence, origin)
    made_in_forward = _in_constructor(origin.made.stack) and any(
        each.runs_module for each in origin.made.stack
    )
    if made_in_forward or (partly_moved and move and move.precedes(origin.made)):
        remarks = [note("a move takes along only what the module has at that time")]
        text = "it was made here, after its module had moved"
        return Cause("created-after-move", origin.made.place, text, remarks, moved_step(move))
    if partly_moved:
        remarks = [note("other parts of its module are on the GPU, but nothing moved the module as a whole")]
        return Cause(
            "model-not-moved", origin.made.place, "it was made here, and never moved", remarks, group=id(top)
        )
    constructed = _constructor_call(origin.made.stack)
    subject = (
        "its module was made here, and"
        if _in_constructor(origin.made.stack)
        else "it was made here, and its module"
    )
    text = f"{subject} never moved"
    return Cause("model-not-moved", constructed and constructed.place, text, group=id(top))


def explain_attribute(evidence: Evidence, origin: Origin) -> Cause | None:
    holding = evidence.holding
    if not holding or not holding.owner or not is_plain_attribute(holding):
        return None
    link, origin = holding.owner, evidence.held_origin or origin
    name, made = link.suffix.lstrip("."), origin.made
    replaced = origin.move is not None and origin.move.by_module_move
    move = origin.move if replaced else evidence.module_move
    steps = [*_assigned_step(evidence, link), *moved_step(move)]
    group = (type(link.holder), name)
    if made.is_move and _moves_parameter(made):
        remarks = [
            note(
                f"`.{made.function}()` turned the parameter into a plain tensor, which the module neither moves nor trains"
            )
        ]
        return Cause("moved-parameter", made.place, "it was made here", remarks, steps, group)
    if replaced:
        remarks = [note(f"the move gave the module new tensors, but `{name}` still holds the old one")]
        return Cause("stale-copy", made.place, "it was made here", remarks, steps, group)
    mover = "DataParallel copies" if vars(link.holder).get("_is_replica") else "`.to(device)` moves"
    remarks = [note(f"{mover} parameters and buffers, and `{name}` is neither")]
    return Cause("left-behind-attribute", made.place, "it was made here", remarks, steps, group)


def is_plain_attribute(holding: Holding | None) -> bool:
    """Whether the nearest module keeps the tensor as something else than a parameter or buffer."""
    owner = holding and holding.owner
    if not owner or not is_a(owner.holder, torch.nn.Module):
        return False
    return owner.suffix.strip(".[]") in vars(owner.holder)


def unregistering_link(holding: Holding | None) -> Link | None:
    """The attribute where a module keeps layers or parameters in a plain list or dict."""
    links = holding.links if holding else []
    for index, link in enumerate(links[:-1]):
        if is_a(link.holder, torch.nn.Module) and is_a(links[index + 1].holder, (list, tuple, dict)):
            holds_layers = any(is_a(each.holder, torch.nn.Module) for each in links[index + 1 :])
            if holds_layers or (holding and is_a(holding.tensor, torch.nn.Parameter)):
                return link
    return None


def _unregistered(evidence: Evidence, origin: Origin, link: Link) -> Cause:
    name = link.suffix.lstrip(".")
    container = type(vars(link.holder).get(name)).__name__
    own_code = methods_of(type(link.holder))
    users = [position for position in origin.made.stack if position.user]
    # The line of the holder that made the layer, not a line inside the layer's own constructor.
    inside = [p for p in users if p.code in own_code]
    made = inside[-1] if inside else _constructor_call(origin.made.stack)
    return Cause(
        "unregistered-module",
        made and made.place,
        f"it was made here, and kept in the {container} `{name}`",
        [
            note(
                f"a module does not see what a plain {container} holds, so it is neither moved, trained nor saved"
            )
        ],
        [*_assigned_step(evidence, link), *moved_step(evidence.module_move)],
        (type(link.holder), name),
    )


def moved_step(move: Step | None) -> list[Remark]:
    if not move or not move.place:
        return []
    return [Remark("module-moved", f"the module was moved to {in_words(move.device)} without it", move.place)]


def _assigned_step(evidence: Evidence, link: Link) -> list[Remark]:
    statement = evidence.assignment(link)
    return [Remark("assigned", f"kept in `self{link.suffix}`", statement.place)] if statement else []


def _in_constructor(stack: list[Position]) -> bool:
    return any(position.code.co_name == "__init__" for position in stack)


def _constructor_call(stack: list[Position]) -> Position | None:
    """The user's line that started the nest of module constructors on `stack`."""
    users = [position for position in stack if position.user]
    constructors = [index for index, position in enumerate(users) if _constructs_module(position)]
    if constructors and constructors[0]:
        return users[constructors[0] - 1]
    return users[-1] if users else None


def _constructs_module(position: Position) -> bool:
    node = syntax.node_at(position) if position.code.co_name == "__init__" else None
    owner = node and node.enclosing(ast.ClassDef)
    return bool(owner and owner.tree.bases)


def _moves_parameter(move: Step) -> bool:
    node: Any = syntax.node_at(move.position)
    moved = getattr(getattr(node and node.tree, "func", None), "value", None)
    return isinstance(moved, ast.Call) and syntax.last_name(moved) == "Parameter"
