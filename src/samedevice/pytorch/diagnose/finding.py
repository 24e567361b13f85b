"""Putting a finding together."""

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import replace

import torch

from samedevice.model.codes import Code
from samedevice.model.findings import Argument, Error, Finding, Remark, RemarkKind, note
from samedevice.pytorch.diagnose import causes, expressions, headline, history, surroundings
from samedevice.pytorch.diagnose.causes import graphs, source_clues
from samedevice.pytorch.diagnose.evidence import Cause, Evidence
from samedevice.pytorch.diagnose.failure import Failure, frames_leading_to, recognise
from samedevice.pytorch.tracking import failed_call, operands, origins
from samedevice.pytorch.tracking.operands import Operand

_MAX_ARGUMENTS = 16
_WHY_STOPPED = "_samedevice_why_stopped"


def diagnose(error: BaseException, keep_going: bool) -> Finding | None:
    stack, call = frames_leading_to(error), failed_call.call_of(error)
    if call and call.finding:
        finding: Finding | None = _as_far_as_raised(call.finding, len(stack))
    else:
        with undisturbed():
            failure = recognise(error, stack)
            finding = failure and describe(failure)[0]
    if finding and keep_going:
        why = vars(error).get(_WHY_STOPPED, "no move of a tensor would make this line work")
        finding.remarks.append(Remark(RemarkKind.STOPPED, f"--keep-going stopped here: {why}"))
    return finding


def _as_far_as_raised(finding: Finding, depth: int) -> Finding:
    """A copy with the innermost `depth` frames: a worker's error has not passed through its parent's."""
    finding, cut = copy.deepcopy(finding), max(len(finding.stack) - depth, 0)
    finding.stack = finding.stack[cut:]
    finding.variables = [
        replace(each, frame=each.frame - cut) for each in finding.variables if each.frame >= cut
    ]
    return finding


def stop(error: BaseException, why: str) -> None:
    """Note why --keep-going lets an error be raised."""
    vars(error)[_WHY_STOPPED] = why


def summary(problem: Exception) -> str:
    return f"{type(problem).__name__}: {headline.from_message(str(problem))}"


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Keeps the program's tensor subclasses and modes from seeing what we ask of tensors."""
    with torch._C.DisableTorchFunction():
        yield


def describe(failure: Failure) -> tuple[Finding, Evidence | None, Cause | None]:
    """If working out the cause fails, the finding is still made, and says so."""
    error = Error(type(failure.error).__name__, str(failure.error))
    finding = Finding(
        failure.kind, headline.from_message(error.message), [each.place for each in failure.stack], error
    )
    try:
        evidence = Evidence(failure)
        cause = causes.explain(evidence)
        _fill(finding, evidence, cause)
    except Exception as problem:
        finding.remarks.append(note(f"samedevice failed to work out more: {summary(problem)}"))
        return finding, None, None
    return finding, evidence, cause


def _fill(finding: Finding, evidence: Evidence, cause: Cause) -> None:
    failure, verdict = evidence.failure, evidence.verdict
    finding.code, finding.cause = cause.code, cause.place
    known = cause.place or cause.text.startswith("not known")
    finding.cause_text = (
        cause.text if known else "not known: no line of your own code was running when it was made"
    )
    finding.operator = failure.call and operands.operator_name(failure.call)
    finding.wanted_device = verdict.wanted
    first = [*verdict.strays[:1], verdict.anchor, *verdict.strays[1:], *failure.operands]
    shown = set(list(dict.fromkeys(filter(None, first)))[:_MAX_ARGUMENTS])
    finding.arguments = [_argument(each, evidence) for each in failure.operands if each in shown]
    finding.message = headline.from_evidence(evidence) or finding.message
    finding.path = (history.path(evidence.origin) if evidence.origin else []) + cause.steps
    finding.remarks = [*cause.remarks, *_remarks(failure)]
    if evidence.own_steps:
        finding.origin_stack = [position.place for position in evidence.own_steps[0].stack if position.user]
    finding.variables = surroundings.variables(evidence)
    finding.modules = surroundings.module_tree(evidence)


def _argument(operand: Operand, evidence: Evidence) -> Argument:
    holding = evidence.holders.of(operand)
    if operand is evidence.stray and not (holding and evidence.is_activation):
        holding = evidence.holding  # for `2 * self.ramp`, the name that matters is the ingredient's
    part, _ = expressions.expression_of(operand, evidence.failure)
    return Argument(
        operand.name,
        operand.device,
        operand.dtype,
        operand.shape,
        stray=operand in evidence.verdict.strays,
        known_as=holding and holding.name,
        span=part and part.span,
    )


def _remarks(failure: Failure) -> Iterator[Remark]:
    if failure.autograd_node is not None:
        forward = origins.innermost_users(origins.forward_stack(failure.autograd_node))
        if forward:
            yield Remark(RemarkKind.FORWARD, "the error is in the backward pass of this line", forward.place)
    if failure.traced_node is not None:
        place = graphs.place_in(failure.traced_node.meta.get("stack_trace") or "")
        yield note("torch.compile met the error while it traced this line", place)
    if failure.kind == Code.DEVICE_MISMATCH:
        yield from source_clues.bare_devices(failure)
