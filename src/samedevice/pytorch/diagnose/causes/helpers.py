"""Helpers that do as they are told, so that the cause is a line which called one."""

import ast
import dataclasses

from samedevice.model.codes import Code
from samedevice.model.findings import Remark, RemarkKind
from samedevice.model.places import same_line
from samedevice.pytorch import landmarks
from samedevice.pytorch.diagnose.causes import calls, source_clues
from samedevice.pytorch.diagnose.causes.calls import Call
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.tracking import origins
from samedevice.syntax import nodes, torch_api
from samedevice.syntax.document import Function
from samedevice.syntax.sites import Site


def explain(evidence: Evidence, shallower: Cause) -> Cause | None:
    match shallower.code:
        case Code.FACTORY_WITHOUT_DEVICE | Code.INPUT_NOT_MOVED:
            cause = _result_not_moved(evidence, shallower)
        case Code.MOVED_TO_CPU:
            cause = _handed_to_mover(shallower)
        case Code.CREATED_AFTER_MOVE:
            cause = _built_during_forward(shallower)
        case Code.LEFT_BEHIND_ATTRIBUTE:
            cause = _kept_from_helper(evidence, shallower)
        case _:
            cause = None
    return cause if cause and not same_line(cause.place, shallower.place) else None


def _result_not_moved(evidence: Evidence, shallower: Cause) -> Cause | None:
    """A helper gives CPU tensors by design, as its other callers show by moving what they get."""
    maker = calls.innermost(shallower.stack)
    caller = maker.caller() if maker and not source_clues.device_argument(maker.site) else None
    if not (maker and caller) or maker.stack[-1].code.co_name != nodes.called_name(caller.site.node):
        return None  # a constructor or a `forward` is no helper
    is_running = evidence.failure.frame_of(maker.stack[-1].code)
    other = None if is_running else _caller_that_moves(evidence, maker, caller)
    if other is None:
        return None
    text = f"it came from `{nodes.called_name(caller.site.node)}` here, on the CPU, and was never moved"
    remarks = [Remark(RemarkKind.MOVED_ELSEWHERE, "this caller moves what it gets", other.place)]
    return Cause(Code.INPUT_NOT_MOVED, caller.site.place, text, remarks, stack=caller.stack)


def _caller_that_moves(evidence: Evidence, maker: Call, caller: Call) -> Site | None:
    """Another call of the helper, whose result the run has moved or the source moves at once."""
    for step in origins.all_steps():
        move = step.moved_by or step.descendant_moved_by
        if move and move.by_program and move.device.is_gpu and step.position == maker.stack[-1]:
            call = calls.innermost(step.stack)
            other = call.caller() if call else None
            if other and not same_line(other.site.place, caller.site.place):
                return other.site
    for site in source_clues.calls_to(evidence.failure, nodes.called_name(caller.site.node)):
        is_moved = isinstance(site.parent, ast.Attribute) and torch_api.is_move(site.at(site.parent).parent)
        if is_moved and site != caller.site:
            return site
    return None


def _handed_to_mover(shallower: Cause) -> Cause | None:
    """A helper whose job is to move its argument to the CPU, as in `return x.detach().cpu()`."""
    move = calls.innermost(shallower.stack)
    if not (move and torch_api.is_move_to_cpu(move.site.node) and isinstance(move.site.parent, ast.Return)):
        return None
    moved, function = move.site.node, move.site.scope
    while nodes.method(moved) in ("cpu", "to", "detach", "clone"):
        moved = nodes.receiver(moved)
    parameters = [found.arg for found in nodes.parameters(function)] if isinstance(function, Function) else []
    is_reassigned = any(
        isinstance(use.ctx, ast.Store) for use in nodes.uses_of(nodes.dotted(moved), function)
    )
    caller = move.caller() if nodes.dotted(moved) in parameters and not is_reassigned else None
    if caller is None:
        return None
    text = f"it was given to `{nodes.called_name(caller.site.node)}` here, which moves it to the CPU"
    return dataclasses.replace(shallower, place=caller.site.place, text=text, stack=caller.stack)


def _built_during_forward(shallower: Cause) -> Cause | None:
    """The line that builds the module, or that has a helper return a new one."""
    stack = shallower.stack
    running = [depth for depth, position in enumerate(stack) if landmarks.MODULE_CALL.matches(position.code)]
    inside = range(running[-1], len(stack)) if running else ()
    constructor = next((depth for depth in inside if stack[depth].code.co_name == "__init__"), None)
    call = calls.innermost(stack[:constructor]) if constructor else None
    while call and isinstance(call.site.parent, ast.Return) and call.caller():
        call = call.caller()
    return dataclasses.replace(shallower, place=call.site.place) if call else None


def _kept_from_helper(evidence: Evidence, shallower: Cause) -> Cause | None:
    """The statement that keeps what a helper or `torch.load` has returned. It is the one to make a buffer."""
    kept = next((step.place for step in shallower.steps if step.kind is RemarkKind.ASSIGNED), None)
    if not (kept and kept.span):
        return None
    lines = range(kept.span.line, kept.span.end_line + 1)
    running = [position.place for position in shallower.stack if position.user]
    is_from_helper = any(place.file == kept.file and place.line in lines for place in running[:-1])
    if not (is_from_helper or (evidence.origin and evidence.origin.handoff_that(RemarkKind.LOADED))):
        return None
    return dataclasses.replace(shallower, place=kept, text="it was kept here, as a plain attribute")
