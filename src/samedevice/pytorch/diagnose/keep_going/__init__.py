"""`--keep-going`: record a failing call's finding, then make the call as the program meant it."""

import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

from samedevice.pytorch.diagnose import finding, operands, tracking
from samedevice.pytorch.diagnose.calls import Call, call_of
from samedevice.pytorch.diagnose.failure import Failure, Frame, frames_around, frames_of, recognise
from samedevice.pytorch.diagnose.keep_going import expected, repairs
from samedevice.pytorch.diagnose.keep_going.tally import Tally
from samedevice.session import frames, journal

_MAX_KNOWN = 10_000


@dataclass
class _Known:
    """A failure that has been seen, so that its repeats need no diagnosis."""

    repair: Callable[[Call], Any]
    tally: Tally


_known: dict[object, _Known] = {}


def carry_on(error: BaseException, call: Call, caller: FrameType | None) -> tuple[Any] | None:
    """The call's result, or None if its error must be raised."""
    if caller is None or frames.is_ours(caller.f_code.co_filename):  # a retry, or a part of the engine
        return None
    with finding.undisturbed():
        key = _signature(call, caller)
        known = _known.get(key) or _learn(error, caller)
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


def _learn(error: BaseException, caller: FrameType) -> _Known | None:
    failure = examine(error, caller)
    if not failure:
        return None
    found, evidence, cause = finding.describe(failure)
    repair = evidence and repairs.choose(failure, evidence.verdict)
    if not repair:
        finding.stop(error, "there is no tensor that could be moved to make this call work")
        return None
    return _Known(repair, Tally(found, evidence, cause))


def examine(error: BaseException, caller: FrameType) -> Failure | None:
    """The failure behind an error that is on its way up to `caller`, unless the program expects it."""
    stack = _waiting_frames(caller) + frames_around(caller)
    failure = recognise(error, stack if call_of(error) else stack + frames_of(error))
    if failure and expected.is_expected(error, stack):
        finding.stop(error, "the program has a handler for this error, so it was raised as usual")
        return None
    return failure


def _waiting_frames(caller: FrameType) -> list[Frame]:
    """For one of autograd's or DataParallel's threads, the stack of the thread that is waiting for it."""
    if threading.get_ident() == threading.main_thread().ident:
        return []
    own = [frame.position for frame in frames_around(caller)]
    if any(position.is_in("parallel/parallel_apply.py", "_worker") for position in own):
        waits_in = "parallel_apply"
    elif torch._C._current_autograd_node() is not None:
        waits_in = "_engine_run_backward"
    else:
        return []
    others = [frames_around(top) for ident, top in sys._current_frames().items() if ident != threading.get_ident()]
    waiting = [stack for stack in others if any(each.position.code.co_name == waits_in for each in stack)]
    return waiting[0] if len(waiting) == 1 else []


def _signature(call: Call, caller: FrameType) -> object:
    """Equal for calls from one stack whose operands have the same histories."""
    histories = set()
    for operand in operands.flatten(("", value) for value in (*call.args, *call.kwargs.values())):
        origin = operand.origin
        histories.add((operand.device, operand.dtype, origin and origin.root.site, origin and origin.made.site))
    waiting = tuple(frame.position for frame in _waiting_frames(caller))
    return (tracking.core.current_stack(), waiting, call.name, frozenset(histories), journal.epoch)
