"""The one way into diagnosis."""

import copy
import dataclasses
from types import FrameType

from samedevice.model.codes import Code
from samedevice.model.findings import Finding
from samedevice.model.places import innermost_user
from samedevice.model.report import Limit
from samedevice.pytorch import gpu, incidents, messages, program_stack
from samedevice.pytorch.diagnose import finding, incident_findings, recognition, review, swallowed
from samedevice.pytorch.ecosystem import cuda_only
from samedevice.pytorch.tracking.failed_call import FailedCall, call_of
from samedevice.runtime import caught_errors, failures, stacks
from samedevice.runtime.journal import journal
from samedevice.runtime.stacks import Frame


def diagnose(error: BaseException, *, virtual: bool) -> Finding | None:
    """The finding for an error that has ended something, if it is a device error."""
    if incident := _incident_behind(error):
        return _describe_incident(incident, error)
    if virtual and _record_if_real_gpu_was_needed(error):
        return None
    frames, call = stacks.frames_leading_to(error), call_of(error)
    if call and call.finding:
        return _as_far_as_raised(call.finding, len(frames))
    return _describe(error, frames)


def _record_if_real_gpu_was_needed(error: BaseException) -> bool:
    if not gpu.is_apples():
        return cuda_only.record_if_real_cuda_is_missing(error)
    if is_needed := messages.needs_real_mps(failures.message_of(error)):
        place = innermost_user(stacks.traceback_places(error))
        journal.record_limit(Limit("a call that goes straight to the kernels of a Mac's torch", place))
    return is_needed


def diagnose_early(error: BaseException, call: FailedCall, caller: FrameType) -> None:
    """Make a call's finding while the program still stands at it, and keep it for `diagnose`.

    Handlers change what there is to see: Lightning moves the model to the CPU before its error gets out.
    """
    if frames := recognition.frames_unless_expected(error, caller):
        call.finding = _describe(error, frames)


def remember_in_case_it_is_caught(error: BaseException, caller: FrameType) -> None:
    """Keep the finding of an error that a handler may turn into the exit status."""
    frames, call = program_stack.across_threads(caller), call_of(error)
    if call:
        swallowed.note(call, frames)
    outlook = caught_errors.outlook(error, frames)
    if not outlook:
        return
    if incident := _incident_behind(error):
        found = _describe_incident(incident, error)
    else:
        found = (call and call.finding) or _describe(error, stacks.from_first_user(frames) or frames)
    caught_errors.remember(outlook, lambda: found)


def describe_refusal(error: BaseException, frames: list[Frame]) -> Finding | None:
    """The finding for an error that the virtual GPU has yet to raise."""
    incident = incidents.behind(error)
    return _describe_incident(incident, error) if incident else _describe(error, frames)


def _incident_behind(error: BaseException) -> incidents.Raised | None:
    """None also for an assert that an overflow has led to, which is the deeper cause."""
    call = call_of(error)
    is_overflow = call is not None and call.finding is not None and call.finding.code is Code.HALF_OVERFLOW
    return None if is_overflow else incidents.behind(error)


def _describe(error: BaseException, frames: list[Frame]) -> Finding | None:
    with recognition.undisturbed():
        failure = recognition.recognise(error, frames)
        return finding.describe(failure).finding if failure else None


def _describe_incident(incident: incidents.Raised, error: BaseException) -> Finding | None:
    return incident_findings.of_raised(incident, error) if review.admits_incident(incident) else None


def record_incident(incident: incidents.Silent) -> None:
    """Record the finding for a mistake that raises no error."""
    if review.admits_incident(incident):
        journal.record_finding(incident_findings.of_silent(incident))


def _as_far_as_raised(early: Finding, depth: int) -> Finding:
    """A copy with the innermost `depth` frames: a worker's error has not passed through its parent's."""
    dropped = max(len(early.stack) - depth, 0)
    shortened = copy.deepcopy(early)
    shortened.stack = shortened.stack[dropped:]
    shortened.variables = [
        dataclasses.replace(variable, frame=variable.frame - dropped)
        for variable in early.variables
        if variable.frame >= dropped
    ]
    return shortened
