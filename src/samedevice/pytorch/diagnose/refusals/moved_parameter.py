"""A trainable tensor was moved, and the copy is no leaf."""

import ast

import torch

from samedevice.model.codes import Code
from samedevice.model.findings import note
from samedevice.pytorch import messages
from samedevice.pytorch.diagnose import headline
from samedevice.pytorch.diagnose.causes.cause import Cause, unknown_cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.refusals.record import Recovery, Refusal
from samedevice.pytorch.diagnose.strays import Strays
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.moved_leaves import is_moved_leaf
from samedevice.pytorch.tracking.operands import Operand
from samedevice.runtime.objects import evaluate, is_a


def leaves_behind(failure: Failure, message: str) -> list[Operand]:
    """The moved leaves whose `.grad` the failing line reads, or that a module there lacks as parameters."""
    lacks_gradient = messages.is_about_missing_gradient(message)
    lacks_parameters = messages.is_about_missing_parameters(message)
    if not (lacks_gradient or lacks_parameters) or not failure.site or not failure.user_frame:
        return []
    candidates = []
    for part in ast.walk(failure.site.node):
        match part:
            case ast.Attribute(value=owner, attr="grad") if lacks_gradient:
                candidates.append(("self", evaluate(owner, failure.user_frame.live)))
            case ast.Attribute(value=owner, attr="parameters") if lacks_parameters:
                model = evaluate(owner, failure.user_frame.live)
                for module in model.modules() if is_a(model, torch.nn.Module) else ():
                    candidates += vars(module).items()
    return [leaf for leaf in _moved_leaves(list(operands.flatten(candidates))) if not leaf.value.retains_grad]


def _moved_leaves(given: list[Operand]) -> list[Operand]:
    return [operand for operand in given if is_moved_leaf(operand.value)]


def _find_cause(evidence: Evidence) -> Cause:
    if not evidence.origin:
        return unknown_cause(Code.MOVED_PARAMETER)
    remarks = [
        note("a move's result is computed from the leaf, so the gradient goes to the leaf and not to it")
    ]
    return Cause(
        Code.MOVED_PARAMETER, evidence.origin.made.place, "it was moved here, which made a copy", remarks
    )


def _headline(evidence: Evidence) -> str | None:
    if not evidence.stray:
        return None
    name = headline.stray_name(evidence.stray, evidence)
    return f"{name} is no longer a leaf, since it was moved to {evidence.stray.device.in_words}"


MOVED_PARAMETER = Refusal(
    code=Code.MOVED_PARAMETER,
    is_confirmed=lambda failure: bool(_moved_leaves(failure.operands)),
    find_strays=lambda failure, _holders: Strays(_moved_leaves(failure.operands)[-1:]),
    find_cause=_find_cause,
    headline=_headline,
    recovery=Recovery.NONE,
)
