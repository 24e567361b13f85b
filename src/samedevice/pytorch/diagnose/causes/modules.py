"""Why a tensor that a module holds did not move with it."""

import ast
import itertools
from typing import Any

import torch

from samedevice.model.codes import Code
from samedevice.model.devices import Device
from samedevice.model.findings import Remark, RemarkKind, note
from samedevice.model.places import Place
from samedevice.pytorch import landmarks
from samedevice.pytorch.diagnose import strays
from samedevice.pytorch.diagnose.causes import source_clues
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence, methods_of
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.holders import Holding, Link
from samedevice.pytorch.tracking.origins import Origin, Step
from samedevice.runtime import source
from samedevice.runtime.objects import is_a
from samedevice.syntax import nodes


def explain(evidence: Evidence, origin: Origin) -> Cause | None:
    """The cause for a stray that a module holds, or None for any other."""
    holding = evidence.holding
    if not holding or not holding.modules:
        return None
    made = (evidence.held_origin or origin).made
    if link := unregistering_link(holding):
        return _unregistered(evidence, holding, made, link)
    if is_plain_attribute(holding):
        return explain_attribute(evidence, origin)
    return _never_moved(evidence, holding, made)


def _never_moved(evidence: Evidence, holding: Holding, made: Step) -> Cause:
    """A parameter or buffer whose module was never moved, or was not yet there when the model was."""
    move = evidence.module_move
    unmoved = [module for module in holding.modules if not _has_state_on(module, evidence.strays.wanted)]
    variable = holding.name.partition(".")[0]
    place = _constructor_call(made, unmoved) or source_clues.assignment_to(variable, evidence.failure)
    group = id(unmoved[0]) if unmoved else None
    by_constructor = any(position.code.co_name == "__init__" for position in made.stack)
    subject = "its module" if unmoved and by_constructor else "it"
    added_after_move = len(unmoved) < len(holding.modules) and move is not None and move.precedes(made)
    built_in_forward = by_constructor and landmarks.MODULE_CALL.is_in(made.stack)
    if added_after_move or built_in_forward:
        remarks = [note("a move takes along only what the module has at that time")]
        text = f"{subject} was made here, after the model had moved"
        return Cause(Code.CREATED_AFTER_MOVE, place, text, remarks, moved_step(move), group, stack=made.stack)
    return Cause(Code.MODEL_NOT_MOVED, place, f"{subject} was made here, and never moved", group=group)


def _has_state_on(module: Any, device: Device | None) -> bool:
    return any(operand.device == device for operand in operands.of_module(module))


def explain_attribute(evidence: Evidence, origin: Origin) -> Cause | None:
    """The cause for a tensor that a module keeps as a plain attribute."""
    holding = evidence.holding
    if not holding or not holding.owner or not is_plain_attribute(holding):
        return None
    link, origin = holding.owner, evidence.held_origin or origin
    name, made = link.attribute, origin.made
    was_replaced = origin.move is not None and origin.move.by_module_move
    if made.is_move and _moves_parameter(made):
        code, why = (
            Code.MOVED_PARAMETER,
            "the move gave a plain tensor, which the module neither moves nor trains",
        )
    elif was_replaced:
        code, why = (
            Code.STALE_COPY,
            f"the move gave the module new tensors, but `{name}` still holds the old one",
        )
    else:
        mover = "DataParallel copies" if strays.is_replica(link.holder) else "`.to(device)` moves"
        code, why = Code.LEFT_BEHIND_ATTRIBUTE, f"{mover} parameters and buffers, and `{name}` is neither"
    steps = [
        *_assigned_step(evidence, link),
        *moved_step(origin.move if was_replaced else evidence.module_move),
    ]
    return Cause(
        code, made.place, "it was made here", [note(why)], steps, (type(link.holder), name), stack=made.stack
    )


def is_plain_attribute(holding: Holding | None) -> bool:
    """Whether the nearest module keeps the tensor as something else than a parameter or buffer."""
    owner = holding.owner if holding else None
    if not owner or not is_a(owner.holder, torch.nn.Module):
        return False
    # A class with an `_apply` of its own, such as a metric, moves more than PyTorch does.
    moves_more = type(owner.holder)._apply.__module__.partition(".")[0] != "torch"
    return not moves_more and owner.suffix.strip(".[]") in vars(owner.holder)


def unregistering_link(holding: Holding | None) -> Link | None:
    """The attribute where a module keeps layers or parameters in a plain list or dict."""
    if not holding:
        return None
    for index, link in enumerate(holding.links[:-1]):
        below = [inner.holder for inner in holding.links[index + 1 :]]
        if is_a(link.holder, torch.nn.Module) and is_a(below[0], (list, tuple, dict)):
            holds_layers = any(is_a(holder, torch.nn.Module) for holder in below)
            if holds_layers or is_a(holding.tensor, torch.nn.Parameter):
                return link
    return None


def _unregistered(evidence: Evidence, holding: Holding, made: Step, link: Link) -> Cause:
    name = link.attribute
    container = type(vars(link.holder).get(name)).__name__
    from_link = itertools.dropwhile(lambda outer: outer is not link, holding.links)
    inside = [inner.holder for inner in from_link][1:]
    return Cause(
        Code.UNREGISTERED_MODULE,
        _constructor_call(made, inside),
        f"it was made here, and kept in the {container} `{name}`",
        [note(f"what a plain {container} holds is neither moved, trained nor saved with its module")],
        [*_assigned_step(evidence, link), *moved_step(evidence.module_move)],
        group=(type(link.holder), name),
    )


def moved_step(move: Step | None) -> list[Remark]:
    """The step of a stray's path for the move that left it behind, if that is known."""
    if not move or not move.place:
        return []
    text = f"the module was moved to {move.device.in_words} without it"
    return [Remark(RemarkKind.MODULE_MOVED, text, move.place)]


def _assigned_step(evidence: Evidence, link: Link) -> list[Remark]:
    statement = evidence.assignment(link)
    return [Remark(RemarkKind.ASSIGNED, f"kept in `self{link.suffix}`", statement.place)] if statement else []


def is_part_of_construction(copy: Step, holding: Holding | None) -> bool:
    """Whether a deep copy only stamped out a model's layers, as nn.TransformerEncoder does."""
    model = holding.modules[0] if holding and holding.modules else None
    if model is None or any(operand.on_gpu for operand in operands.of_module(model)):
        return False
    constructors = [getattr(vars(kind).get("__init__"), "__code__", None) for kind in type(model).__mro__]
    running = [position.code for position in copy.stack if position.code.co_name == "__init__"]
    return any(code in constructors or landmarks.LAYERS.matches(code) for code in running)


def _constructor_call(made: Step, objects: list[Any]) -> Place | None:
    """The user's line that called the outermost constructor of `objects`, or else that made the tensor."""
    methods = [code for value in objects for code in methods_of(type(value))]
    users = [position for position in made.stack if position.user]
    outside = list(itertools.takewhile(lambda position: position.code not in methods, users))
    return outside[-1].place if outside else made.place


def _moves_parameter(move: Step) -> bool:
    """Whether the move is written `Parameter(...).to(...)`."""
    site = source.site_at(move.position)
    if not site or not nodes.method(site.node):
        return False
    moved = nodes.receiver(site.node)
    return isinstance(moved, ast.Call) and nodes.called_name(moved) == "Parameter"
