"""`--keep-going`: make a failing call as the program meant it, and record its finding."""

from dataclasses import dataclass
from typing import Any

from samedevice.pytorch.diagnose import finding, live
from samedevice.pytorch.diagnose.failure import Frame
from samedevice.pytorch.keep_going import recoveries
from samedevice.pytorch.keep_going.tally import Tally
from samedevice.pytorch.tracking import operands, watched_calls
from samedevice.pytorch.tracking.failed_call import Call
from samedevice.runtime.journal import journal

_MAX_KNOWN = 10_000


@dataclass
class _Known:
    """A failure that has been seen, so that its repeats need no diagnosis."""

    repair: recoveries.Repair
    tally: Tally


_known: dict[object, _Known] = {}
journal.on_fresh_start.add(_known.clear)


def carry_on(error: BaseException, call: Call, stack: list[Frame]) -> tuple[Any] | None:
    """The call's result, or None if its error must be raised."""
    with finding.undisturbed():
        key = _signature(call)
        known = _known.get(key) or _learn(error, call, stack)
    if not known:
        return None
    try:
        result = known.repair(call)
    except Exception as problem:
        finding.stop(error, f"the call failed again when it was put right ({finding.summary(problem)})")
        return None
    known.tally.add()
    if len(_known) >= _MAX_KNOWN:
        _known.clear()
    _known[key] = known
    return (result,)


def _learn(error: BaseException, call: Call, stack: list[Frame]) -> _Known | None:
    failure = live.examine(error, stack)
    if not failure:
        return None
    call.finding, evidence, cause = finding.describe(failure)
    repair = recoveries.choose(failure, evidence.verdict) if evidence else None
    return _Known(repair, Tally(call.finding, evidence, cause)) if repair else None


def _signature(call: Call) -> object:
    """Equal for calls from one stack whose operands have the same histories."""
    histories = set()
    for operand in operands.flatten(("", value) for value in (*call.args, *call.kwargs.values())):
        origin = operand.origin
        sites = origin and (origin.root.site, origin.made.site)
        histories.add((operand.device, operand.dtype, sites))
    return (watched_calls.core.current_stack(), call.name, frozenset(histories))
