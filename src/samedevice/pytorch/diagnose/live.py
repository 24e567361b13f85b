"""Looking at a failure while the program still stands at it.

Handlers change what there is to see: Lightning moves the model to the CPU before its error gets out.
"""

import itertools
import sys
import threading
from types import FrameType

import torch

from samedevice.pytorch.diagnose import expected, finding
from samedevice.pytorch.diagnose.failure import Failure, Frame, frames_around, frames_of, recognise
from samedevice.pytorch.tracking.failed_call import Call, call_of


def unexpected_stack(error: BaseException, caller: FrameType) -> list[Frame] | None:
    """The stack that an error is about to unwind, from the user's outermost frame, unless it is expected."""
    stack = _waiting_frames(caller) + frames_around(caller)
    if expected.is_expected(error, stack):
        finding.stop(error, "the program has a handler for this error, so it was raised as usual")
        return None
    return list(itertools.dropwhile(lambda frame: not frame.position.user, stack)) or stack


def examine(error: BaseException, stack: list[Frame]) -> Failure | None:
    return recognise(error, stack if call_of(error) else stack + frames_of(error))


def diagnose_now(error: BaseException, call: Call, stack: list[Frame]) -> None:
    with finding.undisturbed():
        if failure := examine(error, stack):
            call.finding = finding.describe(failure)[0]


def _waiting_frames(caller: FrameType) -> list[Frame]:
    """For one of autograd's or DataParallel's threads, the stack of the thread that is waiting for it."""
    this_thread = threading.get_ident()
    if this_thread == threading.main_thread().ident:
        return []
    if any(frame.position.is_in("parallel/parallel_apply.py", "_worker") for frame in frames_around(caller)):
        waits_in = "parallel_apply"
    elif torch._C._current_autograd_node() is not None:
        waits_in = "_engine_run_backward"
    else:
        return []
    others = [frames_around(top) for thread, top in sys._current_frames().items() if thread != this_thread]
    waiting = [stack for stack in others if any(each.position.code.co_name == waits_in for each in stack)]
    return waiting[0] if len(waiting) == 1 else []
