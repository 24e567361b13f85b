"""Putting a finding together."""

from collections.abc import Iterator
from typing import NamedTuple

from samedevice.model.findings import Argument, Error, Finding, Remark, RemarkKind, note
from samedevice.pytorch import messages
from samedevice.pytorch.diagnose import (
    expressions,
    history,
    libraries,
    other_cards,
    refusals,
    review,
    surroundings,
)
from samedevice.pytorch.diagnose.causes import graphs
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.operands import Operand
from samedevice.runtime import internal_errors, stacks

_MAX_ARGUMENTS = 16
_BUDGET_RAN_OUT = (
    "samedevice's budget ran out before it had searched all of the program's data, so a name may be missing"
)


class Diagnosis(NamedTuple):
    """A finding, and what it was made from, unless working that out failed."""

    finding: Finding
    evidence: Evidence | None = None
    cause: Cause | None = None


def describe(failure: Failure) -> Diagnosis:
    """Explain a failure. If a fault of ours stops that, the finding is still made, and says so."""
    refusal = refusals.of(failure.code)
    error = Error(type(failure.error).__name__, str(failure.error))
    finding = Finding(
        refusal.code, messages.main_sentence(error.message), stacks.places_of(failure.frames), error
    )
    try:
        evidence = Evidence(failure, refusal.find_strays)
        cause = refusals.cause_of(evidence)
        _add_cause(finding, cause)
        finding.message = refusal.headline(evidence) or finding.message
        finding.remarks += [*_remarks_on_graphs(evidence), *refusal.remarks(failure)]
        _add_evidence(finding, evidence, cause)
        other_cards.add_for_failure(finding, failure)
        libraries.add_fault(finding, evidence)
    except Exception as problem:
        internal_errors.report("work out more", problem, finding.remarks)
        diagnosis = Diagnosis(finding)
    else:
        diagnosis = Diagnosis(finding, evidence, cause)
    with internal_errors.contained("complete the finding", finding.remarks):
        review.amend(finding, failure)
    return diagnosis


def _add_cause(finding: Finding, cause: Cause) -> None:
    finding.code, finding.cause = cause.code, cause.place
    finding.cause_text = cause.text if cause.place else cause.text_without_place
    finding.path, finding.remarks = list(cause.steps), list(cause.remarks)
    finding.formerly = cause.formerly


def _add_evidence(finding: Finding, evidence: Evidence, cause: Cause) -> None:
    call, wanted = evidence.failure.call, evidence.strays.wanted
    finding.operator = operands.operator_name(call) if call else None
    finding.wanted_device = str(wanted) if wanted else None
    finding.arguments = [_argument(operand, evidence) for operand in _shown_operands(evidence)]
    if evidence.origin:
        finding.path[:0] = history.path(evidence.origin)
    origin_stack = evidence.own_steps[0].stack if evidence.origin else cause.stack
    finding.origin_stack = [position.place for position in origin_stack if position.user]
    finding.variables = surroundings.variables(evidence)
    finding.modules = surroundings.module_tree(evidence)
    if evidence.holders.is_partial:
        finding.remarks.append(note(_BUDGET_RAN_OUT))


def _shown_operands(evidence: Evidence) -> list[Operand]:
    """The operands in their own order. Of too many, those that show the mismatch are kept."""
    strays, given = evidence.strays.operands, evidence.failure.operands
    by_importance = dict.fromkeys(filter(None, [*strays[:1], evidence.strays.anchor, *strays[1:], *given]))
    kept = set(list(by_importance)[:_MAX_ARGUMENTS])
    return [operand for operand in given if operand in kept]


def _argument(operand: Operand, evidence: Evidence) -> Argument:
    holding = evidence.holders.of(operand.value)
    if operand is evidence.stray and not (holding and evidence.is_activation):
        holding = evidence.holding  # for `2 * self.ramp`, the name that matters is the ingredient's
    written = expressions.source_of(operand, evidence.failure)
    return Argument(
        operand.name,
        str(operand.device),
        operand.dtype,
        operand.shape,
        stray=operand in evidence.strays.operands,
        known_as=holding.name if holding else None,
        span=written.site.span if written else None,
    )


def _remarks_on_graphs(evidence: Evidence) -> Iterator[Remark]:
    """The line that a failing node of autograd's or torch.compile's graph came from."""
    failure = evidence.failure
    if forward := evidence.forward_place:
        yield Remark(RemarkKind.FORWARD, "the error is in the backward pass of this line", forward)
    if failure.traced_node is not None:
        place = graphs.place_in(failure.traced_node.meta.get("stack_trace") or "")
        yield note("torch.compile met the error while it traced this line", place)
