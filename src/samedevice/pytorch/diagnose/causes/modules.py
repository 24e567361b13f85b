"""Why a tensor that a module holds did not move with it."""

import ast
import itertools
from typing import Any

import torch

from samedevice.model.codes import Code
from samedevice.model.findings import Remark, RemarkKind
from samedevice.model.places import Place
from samedevice.pytorch.diagnose import syntax
from samedevice.pytorch.diagnose.causes import source_clues
from samedevice.pytorch.diagnose.evidence import Cause, Evidence, in_words, methods_of, note
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.holders import Holding, Link
from samedevice.pytorch.tracking.operands import is_a
from samedevice.pytorch.tracking.origins import Origin, Step


def explain(evidence: Evidence, origin: Origin) -> Cause | None:
    holding = evidence.holding
    if not holding or not holding.modules:
        return None
    made = (evidence.held_origin or origin).made
    if link := unregistering_link(holding):
        return _unregistered(evidence, holding, made, link)
    if is_plain_attribute(holding):
        return explain_attribute(evidence, origin)
    wanted, move = evidence.verdict.wanted, evidence.module_move
    behind = [each for each in holding.modules if all(t.device != wanted for t in operands.of_module(each))]
    place = _constructor_call(made, behind) or source_clues.assignment_to(
        holding.name.partition(".")[0], evidence.failure
    )
    group = id(behind[0]) if behind else None
    constructed = any(position.code.co_name == "__init__" for position in made.stack)
    subject = "its module" if behind and constructed else "it"
    came_late = len(behind) < len(holding.modules) and move is not None and move.precedes(made)
    if came_late or (constructed and any(position.runs_module for position in made.stack)):
        remarks = [note("a move takes along only what the module has at that time")]
        text = f"{subject} was made here, after the model had moved"
        return Cause(Code.CREATED_AFTER_MOVE, place, text, remarks, moved_step(move), group)
    return Cause(Code.MODEL_NOT_MOVED, place, f"{subject} was made here, and never moved", group=group)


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
        remarks = [note("the move gave a plain tensor, which the module neither moves nor trains")]
        return Cause(Code.MOVED_PARAMETER, made.place, "it was made here", remarks, steps, group)
    if replaced:
        remarks = [note(f"the move gave the module new tensors, but `{name}` still holds the old one")]
        return Cause(Code.STALE_COPY, made.place, "it was made here", remarks, steps, group)
    mover = "DataParallel copies" if vars(link.holder).get("_is_replica") else "`.to(device)` moves"
    remarks = [note(f"{mover} parameters and buffers, and `{name}` is neither")]
    return Cause(Code.LEFT_BEHIND_ATTRIBUTE, made.place, "it was made here", remarks, steps, group)


def is_plain_attribute(holding: Holding | None) -> bool:
    """Whether the nearest module keeps the tensor as something else than a parameter or buffer."""
    owner = holding and holding.owner
    if not owner or not is_a(owner.holder, torch.nn.Module):
        return False
    # A class with an `_apply` of its own, such as a metric, moves more than PyTorch does.
    moves_more = type(owner.holder)._apply.__module__.partition(".")[0] != "torch"
    return not moves_more and owner.suffix.strip(".[]") in vars(owner.holder)


def unregistering_link(holding: Holding | None) -> Link | None:
    """The attribute where a module keeps layers or parameters in a plain list or dict."""
    links = holding.links if holding else []
    for index, link in enumerate(links[:-1]):
        if is_a(link.holder, torch.nn.Module) and is_a(links[index + 1].holder, (list, tuple, dict)):
            holds_layers = any(is_a(each.holder, torch.nn.Module) for each in links[index + 1 :])
            if holds_layers or (holding and is_a(holding.tensor, torch.nn.Parameter)):
                return link
    return None


def _unregistered(evidence: Evidence, holding: Holding, made: Step, link: Link) -> Cause:
    name = link.suffix.lstrip(".")
    container = type(vars(link.holder).get(name)).__name__
    inside = [each.holder for each in itertools.dropwhile(lambda each: each is not link, holding.links)][1:]
    return Cause(
        Code.UNREGISTERED_MODULE,
        _constructor_call(made, inside),
        f"it was made here, and kept in the {container} `{name}`",
        [note(f"what a plain {container} holds is neither moved, trained nor saved with its module")],
        [*_assigned_step(evidence, link), *moved_step(evidence.module_move)],
        (type(link.holder), name),
    )


def moved_step(move: Step | None) -> list[Remark]:
    if not move or not move.place:
        return []
    return [
        Remark(
            RemarkKind.MODULE_MOVED, f"the module was moved to {in_words(move.device)} without it", move.place
        )
    ]


def _assigned_step(evidence: Evidence, link: Link) -> list[Remark]:
    statement = evidence.assignment(link)
    return [Remark(RemarkKind.ASSIGNED, f"kept in `self{link.suffix}`", statement.place)] if statement else []


def is_part_of_construction(copy: Step, holding: Holding | None) -> bool:
    """Whether a deep copy only stamped out a model's layers, as nn.TransformerEncoder does."""
    modules = holding.modules if holding else []
    if not modules or any(each.on_gpu for each in operands.of_module(modules[0])):
        return False
    constructors = [
        getattr(vars(kind).get("__init__"), "__code__", None) for kind in type(modules[0]).__mro__
    ]
    running = [each.code for each in copy.stack if each.code.co_name == "__init__"]
    return any(code in constructors or "/nn/modules/" in code.co_filename for code in running)


def _constructor_call(made: Step, objects: list[Any]) -> Place | None:
    """The user's line that called the outermost constructor of `objects`, or else that made the tensor."""
    own = [code for each in objects for code in methods_of(type(each))]
    users = [position for position in made.stack if position.user]
    outside = list(itertools.takewhile(lambda position: position.code not in own, users))
    return outside[-1].place if outside else made.place


def _moves_parameter(move: Step) -> bool:
    node: Any = syntax.node_at(move.position)
    moved = getattr(getattr(node and node.tree, "func", None), "value", None)
    return isinstance(moved, ast.Call) and syntax.last_name(moved) == "Parameter"
