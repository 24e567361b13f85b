"""Failures that come of float16 or bfloat16, in a program that has those only on a GPU."""

import contextlib

import torch

from samedevice.model.codes import Code
from samedevice.model.devices import CPU
from samedevice.model.findings import Remark
from samedevice.pytorch import gpu, landmarks, messages
from samedevice.pytorch.diagnose import headline, precision, replay
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.precision import Narrowing
from samedevice.pytorch.diagnose.refusals.record import Recovery, Refusal
from samedevice.pytorch.diagnose.strays import LazyHolders, Strays
from samedevice.runtime.objects import is_a

FLOAT16_LIMIT = torch.finfo(torch.float16).max


def _narrowing(failure: Failure) -> Narrowing | None:
    if narrowed := precision.narrowed_operands(failure):
        return next(iter(narrowed.values()))
    return (
        precision.any_narrowing(failure) if failure.is_in_backward else precision.of_running_autocast(failure)
    )


def _is_due_to_half_precision(failure: Failure) -> bool:
    call = failure.call
    if not (call and call.is_repeatable):  # a check in Python, or a backward pass, cannot be made again
        is_given_half = any(operand.is_half_precision for operand in failure.operands)
        is_suspect = (failure.is_in_backward or is_given_half) and not is_a(failure.error, AssertionError)
        return is_suspect and messages.names_half_precision(failure.message) and bool(_narrowing(failure))
    narrowing = _narrowing(failure)
    if not narrowing:
        return False
    dtypes = {
        id(operand.value): own.dtype_without_gpu
        for operand, own in precision.narrowed_operands(failure).items()
    }
    cpu_has_autocast = narrowing.dtype_without_gpu != torch.float32 and gpu.is_under_autocast()
    with torch.autocast("cpu") if cpu_has_autocast else contextlib.nullcontext():
        passes = replay.passes_on(CPU, call, dtypes)
    return passes and replay.fails_again(call, failure.error)


def too_large(value: object) -> bool:
    """Whether this is a finite number that float16 cannot hold."""
    return isinstance(value, int | float) and FLOAT16_LIMIT < abs(value) < float("inf")


def _large_constants(failure: Failure) -> list[float]:
    given = [*failure.call.args, *failure.call.kwargs.values()] if failure.call else []
    return list(filter(too_large, given))


def _is_constant_overflow(failure: Failure) -> bool:
    return messages.speaks_of_overflow(failure.message) and _is_due_to_half_precision(failure)


def _find_strays(failure: Failure, _holders: LazyHolders) -> Strays:
    narrowed = precision.narrowed_operands(failure)
    others = (operand for operand in failure.operands if operand.dtype == "float32")
    return Strays(list(narrowed), anchor=next(others, None))


def _remarks(failure: Failure) -> list[Remark]:
    narrowing = _narrowing(failure)
    return narrowing.remarks() if narrowing else []


def _where_half_precision_is_met(evidence: Evidence) -> Cause:
    """Autocast is meant to narrow, so the line must expect it. After a cast, one side has been forgotten."""
    narrowing, anchor = _narrowing(evidence.failure), evidence.strays.anchor
    if narrowing and not narrowing.by_autocast and narrowing.position and anchor:
        made = anchor.origin.root if anchor.origin else None
        if made and made.place and landmarks.MODULE_CALL.is_in(made.stack):
            return Cause(
                Code.UNEXPECTED_HALF, made.place, "this makes float32, whatever the model's dtype is"
            )
        text = "this gives half precision only on a GPU, and the other operand keeps float32"
        return Cause(Code.UNEXPECTED_HALF, narrowing.position.place, text)
    text = "this line needs float32, which is all that it gets without a GPU"
    return Cause(Code.UNEXPECTED_HALF, evidence.faulty_place, text)


def _is_half_on_gpu(evidence: Evidence) -> str | None:
    stray, anchor = evidence.stray, evidence.strays.anchor
    if not stray:
        return None
    subject = f"{headline.stray_name(stray, evidence)} is {stray.dtype} on a GPU"
    if anchor:
        return f"{subject}, but {headline.name_of(anchor, evidence) or 'another operand'} is {anchor.dtype}"
    return f"{subject}, which {headline.operator_name(evidence.failure) or 'this call'} does not take"


def _does_not_fit(evidence: Evidence) -> str:
    constants = _large_constants(evidence.failure)
    subject = f"{constants[0]:g}" if constants else "a constant"
    return f"{subject} does not fit in float16, whose largest value is {FLOAT16_LIMIT:,.0f}"


UNEXPECTED_HALF = Refusal(
    code=Code.UNEXPECTED_HALF,
    is_confirmed=_is_due_to_half_precision,
    find_strays=_find_strays,
    find_cause=_where_half_precision_is_met,
    headline=_is_half_on_gpu,
    remarks=_remarks,
    recovery=Recovery.WIDEN,
)

CONSTANT_OVERFLOW = Refusal(
    code=Code.CONSTANT_OVERFLOW,
    is_confirmed=_is_constant_overflow,
    find_strays=_find_strays,
    find_cause=lambda evidence: Cause(
        Code.CONSTANT_OVERFLOW,
        evidence.faulty_place,
        "the constant goes into a tensor that is float16 on a GPU",
    ),
    headline=_does_not_fit,
    remarks=_remarks,
    recovery=Recovery.CLAMP_CONSTANTS,
)
