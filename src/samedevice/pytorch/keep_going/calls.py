"""Carrying on past a failing call into PyTorch's C++."""

from dataclasses import dataclass
from types import FrameType
from typing import Any

from samedevice.pytorch.diagnose import finding, recognition
from samedevice.pytorch.keep_going import recoveries, stops
from samedevice.pytorch.keep_going.tally import Tally
from samedevice.pytorch.tracking import core, operands
from samedevice.pytorch.tracking.failed_call import FailedCall
from samedevice.runtime.journal import journal
from samedevice.runtime.stacks import Frame

_MAX_KNOWN = 10_000


@dataclass
class _KnownFailure:
    """A failure that has been seen, so that its repeats need no diagnosis."""

    retry: recoveries.Retry
    tally: Tally


_known: dict[object, _KnownFailure] = {}
journal.on_fresh_start.add(_known.clear)


def carry_on(error: BaseException, call: FailedCall, caller: FrameType) -> tuple[Any] | None:
    """The call's result in a 1-tuple, or None if its error must be raised."""
    frames = recognition.frames_unless_expected(error, caller)
    if not frames:
        stops.note_expected(error)
        return None
    with recognition.undisturbed():
        signature = signature_of(call)
        known = _known.get(signature) or _learn(error, call, frames)
    if not known:
        return None
    try:
        result = known.retry(call)
    except Exception as problem:
        stops.note_failed_retry(error, problem)
        return None
    known.tally.add()
    if len(_known) >= _MAX_KNOWN:
        _known.clear()
    _known[signature] = known
    return (result,)


def _learn(error: BaseException, call: FailedCall, frames: list[Frame]) -> _KnownFailure | None:
    failure = recognition.recognise(error, frames)
    if not failure:
        return None
    diagnosis = finding.describe(failure)
    call.finding = diagnosis.finding
    retry = recoveries.choose(diagnosis.evidence) if diagnosis.evidence else None
    return _KnownFailure(retry, Tally(diagnosis)) if retry else None


def signature_of(call: FailedCall) -> object:
    """A key that is equal for calls from one stack whose operands have the same histories."""
    histories = set()
    for operand in operands.within(*call.args, *call.kwargs.values()):
        origin = operand.origin
        sites = (origin.root.site, origin.made.site) if origin else None
        histories.add((operand.device, operand.dtype, sites))
    return (core.current_stack(), call.name, call.objection, frozenset(histories))
