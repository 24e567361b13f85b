"""Deciding whether an error is a device error: one that only a machine with a GPU raises.

A known wording says which record to ask. An error in any other words is shown to each record that can know
its kind by the cause: by the operands' history, by what the engine did, or by making the call again.
"""

import contextlib
import dataclasses
from types import FrameType

import torch

from samedevice.model.codes import Code
from samedevice.pytorch import gpu, incidents, messages, program_stack
from samedevice.pytorch.diagnose import failing_operands, refusals, review, swallowed
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.refusals import moved_parameter, supplied
from samedevice.pytorch.messages import Reading
from samedevice.pytorch.tracking.failed_call import call_of
from samedevice.runtime import expectations, failures, stacks
from samedevice.runtime.objects import is_a
from samedevice.runtime.stacks import Frame


def undisturbed() -> contextlib.AbstractContextManager[object]:
    """A context in which the program's tensor subclasses and modes do not see what we ask of tensors."""
    return torch._C.DisableTorchFunction()


def frames_unless_expected(error: BaseException, caller: FrameType) -> list[Frame] | None:
    """The frames that an error is about to unwind, from the user's outermost, unless it is expected."""
    frames = program_stack.across_threads(caller)
    if expectations.find(error, frames):
        return None
    return stacks.from_first_user(frames) or frames


def recognise(error: BaseException, frames: list[Frame]) -> Failure | None:
    """The failure behind an error, if it is to be a finding."""
    failure = identify(error, frames)
    return failure if failure and review.admits_failure(failure) else None


def identify(error: BaseException, frames: list[Frame]) -> Failure | None:
    """The failure behind an error, if a GPU is its reason."""
    call, message = call_of(error), failures.message_of(error)
    if is_a(error, torch.cuda.OutOfMemoryError) and messages.speaks_of_gpu(message):
        return Failure(error, Reading(Code.OUT_OF_MEMORY), frames, call)
    # An error that quotes a worker's has been examined in the worker.
    if not call and (not frames or messages.quotes_traceback(message)):
        return None
    unread = Failure(error, Reading(Code.DEVICE_MISMATCH, certain=False), frames, call)
    if objection := unread.objection:
        return supplied.identify(unread, objection)
    # Any check may stop at an infinity, be it the program's own or a kernel's.
    if incidents.overflows.any_seen and (failure := _as_kind(unread, Reading(Code.HALF_OVERFLOW))):
        return failure
    if unread.is_raised_by_user:
        return None
    if gpu.is_apples() and messages.needs_real_mps(message):
        return None
    if gpu.is_apples() and messages.says_built_without_cuda(message):
        return _as_kind(unread, Reading(Code.HARD_CODED_CUDA))
    reading = messages.read(message)
    return (_as_kind(unread, reading) if reading else None) or _by_cause(unread)


def _as_kind(unread: Failure, reading: Reading) -> Failure | None:
    failure, refusal = dataclasses.replace(unread, reading=reading), refusals.of(reading.code)
    refusal.find_operands(failure)
    return failure if refusal.is_confirmed(failure) else None


def _by_cause(unread: Failure) -> Failure | None:
    failing_operands.find(unread)
    for code, is_the_cause in refusals.BY_CAUSE:
        failure = dataclasses.replace(unread, reading=Reading(code))
        if is_the_cause(failure):
            return failure
    # These follow from an earlier step, and so are about other tensors than the failing call's.
    if leaves := moved_parameter.leaves_behind(unread, unread.message):
        return dataclasses.replace(unread, reading=Reading(Code.MOVED_PARAMETER), operands=leaves)
    if tensors := swallowed.tensors_behind(unread):
        return dataclasses.replace(unread, reading=Reading(Code.NUMPY_CONVERSION), operands=tensors)
    return None
