"""Trying a failed call of `DataParallel` without replicas, as a machine with one GPU or none would make it.

If that passes, the replicas are the reason, whatever the error was.
"""

from types import FrameType
from typing import Any, NamedTuple

import torch

from samedevice.errors import CannotSimulate
from samedevice.model.codes import Code
from samedevice.pytorch.diagnose import finding, recognition, review, workers
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.finding import Diagnosis
from samedevice.pytorch.diagnose.refusals.replicas import request_for_parameters
from samedevice.pytorch.messages import Reading
from samedevice.pytorch.tracking import watched_calls
from samedevice.runtime import debug, failures, stacks
from samedevice.runtime.objects import is_a


class Examined(NamedTuple):
    diagnosis: Diagnosis
    result: tuple[Any] | None  # of the call without replicas, in a 1-tuple, if it passed


def examine(error: Exception, call: workers.ParallelCall, caller: FrameType) -> Examined | None:
    """None if the error is expected, has another explanation, or comes without replicas too."""
    if len(call.wrapper.device_ids) < 2:
        return None
    outer = recognition.frames_unless_expected(error, caller)
    is_limit = any(is_a(link, CannotSimulate) for link in failures.chain(error))
    if not outer or is_limit or failures.diagnose(error):
        return None
    in_replica = workers.frames_in_replica(error)
    asks_for_parameters = request_for_parameters(in_replica) is not None
    result = _call_without_replicas(call)
    if result is None and not (asks_for_parameters and is_a(error, StopIteration)):
        return None
    code = Code.REPLICA_PARAMETERS if asks_for_parameters else Code.REPLICA_SPLIT
    failure = Failure(error, Reading(code), [*outer, *stacks.traceback_frames(error), *in_replica], None)
    with recognition.undisturbed():
        return Examined(finding.describe(failure), result) if review.admits_failure(failure) else None


def _call_without_replicas(call: workers.ParallelCall) -> tuple[Any] | None:
    wrapper, args, kwargs = call
    first_gpu = wrapper.device_ids[0]
    try:
        with watched_calls.errors_kept_from_program(), torch.cuda.device(first_gpu):
            all_args, all_kwargs = wrapper.scatter(args, kwargs, [first_gpu])
            return (wrapper.module(*next(iter(all_args), ()), **next(iter(all_kwargs), {})),)
    except Exception as problem:
        debug.say("diagnosis", f"the module fails without replicas too: {problem!r}")
        return None
