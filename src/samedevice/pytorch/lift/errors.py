"""What becomes of a device error while lifting is on.

One that is proved to be the project's is a finding, as in any run. Any other is put right where it happens,
as `--keep-going` would do. If that cannot be done the test fails, and is run again without lifting.
"""

import gc
from types import FrameType
from typing import Any

import torch

from samedevice.model import codec, lifting
from samedevice.model.findings import Finding
from samedevice.model.places import Place
from samedevice.pytorch import incidents, program_stack
from samedevice.pytorch.diagnose import recognition, refusals
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.gpu import is_on_gpu
from samedevice.pytorch.keep_going import calls as keep_going
from samedevice.pytorch.keep_going import recoveries
from samedevice.pytorch.lift import lifted_call, proof, provenance, reproducers
from samedevice.pytorch.lift.calls import calls
from samedevice.pytorch.lift.lifted_call import LiftedCall
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.failed_call import FailedCall
from samedevice.pytorch.tracking.holders import Holders
from samedevice.pytorch.tracking.watched_calls import FailureHandler
from samedevice.runtime import debug, stacks
from samedevice.runtime.attempts import attempts
from samedevice.runtime.journal import journal

_excused: dict[object, recoveries.Retry] = {}  # by the signature of a call
journal.on_fresh_start.add(_excused.clear)


class LiftReviewer:
    """The `diagnose.review.Reviewer` of a run that lifts."""

    def admits_failure(self, failure: Failure) -> bool:
        if call := _call_behind(failure):
            return proof.is_proved(_evidence(failure), call)
        # If the test would fail without lifting too, its second attempt shows that.
        return not attempts.current.has_lifted and not _leftovers(failure.operands)

    def admits_incident(self, incident: object) -> bool:
        return isinstance(incident, incidents.Race | incidents.StrayAccess) or not attempts.current.has_lifted

    def amend(self, finding: Finding, failure: Failure) -> None:
        call, line = _call_behind(failure), proof.failing_line(failure)
        if not (call and line):
            return
        former = finding.formerly
        if former and _is_projects(former.cause) and not _is_projects(finding.cause):  # it leads to the test
            finding.code, finding.cause, finding.cause_text = former.code, former.cause, "it was made here"
        if not _is_projects(finding.cause):
            finding.cause, finding.cause_text = line.place, "this line does not work with GPU tensors"
        files = dict.fromkeys(place.file for place in finding.places() if place.user)
        finding.test_files = [file for file in files if not provenance.is_projects(file)]
        node = torch._C._current_autograd_node() or failure.autograd_node
        forward = calls.forward_call_of(node) if node is not None else None
        shown = forward or calls.outermost or call
        finding.reproducer = reproducers.program_for(
            shown.entry, shown.gpu, with_backward=forward is not None
        )


def _is_projects(place: Place | None) -> bool:
    return place is not None and provenance.is_projects(place.file)


def _call_behind(failure: Failure) -> LiftedCall | None:
    if calls.outermost is None and failure.autograd_node is not None:
        return calls.forward_call_of(failure.autograd_node)
    return calls.running


def _evidence(failure: Failure) -> Evidence:
    """The strays are found without the slow search for their holders: we have put each module in place."""
    find_strays = refusals.of(failure.code).find_strays
    return Evidence(failure, lambda _failure, _holders: find_strays(failure, lambda: Holders([])))


def _leftovers(given: list[operands.Operand]) -> list[Any]:
    """The tensors that are on a GPU only because a lifted call has put them out of our sight."""
    on_gpu = [operand.value for operand in given if operand.is_tensor and operand.on_gpu]
    return [tensor for tensor in on_gpu if not lifted_call.is_programs_own(tensor)]


def handle(
    usual: FailureHandler, error: BaseException, call: FailedCall, caller: FrameType
) -> tuple[Any] | None:
    """The `FailureHandler` of a run that lifts. `usual` gets the errors that may be findings."""
    with recognition.undisturbed():
        retry = _retry_if_excused(error, call, caller) if calls.outermost else _retry_if_left_over(call)
    if retry is None:
        return usual(error, call, caller)
    try:
        return (retry(call),)
    except Exception as problem:
        debug.show_error("put right a call that lifting has broken", problem)
        return None


def _retry_if_excused(error: BaseException, call: FailedCall, caller: FrameType) -> recoveries.Retry | None:
    signature = (keep_going.signature_of(call), calls.running is None)
    if signature in _excused:
        return _excused[signature]
    frames = program_stack.across_threads(caller)
    failure = recognition.identify(error, stacks.from_first_user(frames) or frames)
    if not failure:
        return None
    evidence = _evidence(failure)
    if calls.running and proof.is_proved(evidence, calls.running):
        return None
    if line := proof.failing_line(failure):
        journal.record_section(lifting.EXCUSED_SECTION, codec.encode(line.place))
    if retry := recoveries.choose(evidence):
        _excused[signature] = retry
    return retry


def _retry_if_left_over(call: FailedCall) -> recoveries.Retry | None:
    leftovers = _leftovers(operands.of_call(call)) if call.is_repeatable and attempts.ever_lifted else []
    if not leftovers or torch._C._current_autograd_node() is not None:
        return None
    for tensor in leftovers:
        lifted_call.lower(tensor)
    return lambda again: again.function(*again.args, **again.kwargs)


def lower_all_leftovers() -> None:
    """Before a test's second attempt: a cache of the project's may hold what the first one made."""
    kinds, spares = _with_subclasses(torch.Tensor), lifted_call.spare_ids()
    with torch._C.DisableTorchFunction():
        for tensor in [value for value in gc.get_objects() if id(type(value)) in kinds]:
            if is_on_gpu(tensor) and id(tensor) not in spares and not lifted_call.is_programs_own(tensor):
                lifted_call.lower(tensor)


def _with_subclasses(kind: type) -> set[int]:
    """By their ids, which is the quickest test for each of a million objects."""
    return {id(kind)}.union(*map(_with_subclasses, type.__subclasses__(kind)))
