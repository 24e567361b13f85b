"""The CPU can do something, and the GPU cannot."""

import os
import traceback

from samedevice.model.codes import Code
from samedevice.model.findings import Remark, advice, note
from samedevice.pytorch import engine_errors, gpu, messages
from samedevice.pytorch.diagnose import headline, precision, replay
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.refusals.record import Recovery, Refusal, failing_line, no_strays
from samedevice.runtime import stacks

_DTYPES_FOR_GPUS = ("complex32", "float8")
_FALLBACK_VARIABLE = "PYTORCH_ENABLE_MPS_FALLBACK"


def only_gpu_refuses(failure: Failure) -> bool:
    """For an error whose wording says that something is not supported."""
    if _is_refused_on_purpose(failure) and _computes_in_dtype_for_gpus(failure):
        return True
    # The CPU's autocast widens these operands, so a trial without it would prove nothing.
    if failure.call and failure.call.is_repeatable and not failure.reading.about_autocast:
        return failure.involves_gpu and replay.passes_on_cpu(failure.call)
    return failure.reading.certain or _is_refused_in_backward(failure)


def fails_on_gpu_alone(failure: Failure) -> bool:
    """For an error in any words: a trial on the GPU fails, and the same trial on the CPU passes."""
    call = failure.call
    if not (call and call.is_repeatable):
        return _is_refused_in_backward(failure)
    if not failure.involves_gpu or _may_be_fault_of_ours(failure):
        return False
    if not replay.passes_on_cpu(call):
        return False
    return _is_refused_on_purpose(failure) or replay.fails_again(call, failure.error)


def _is_refused_on_purpose(failure: Failure) -> bool:
    raised = engine_errors.behind(failure.message)
    return raised is not None and raised.is_refusal


def _computes_in_dtype_for_gpus(failure: Failure) -> bool:
    """The CPU has next to no kernels for these, so a trial there would prove nothing."""
    dtypes = [operand.dtype or "" for operand in failure.operands if operand.on_gpu]
    return any(dtype.startswith(_DTYPES_FOR_GPUS) for dtype in dtypes)


def _is_refused_in_backward(failure: Failure) -> bool:
    """The forward pass has taken the same tensors, so a rule that refuses them now is the GPU's own."""
    return failure.is_in_backward and _is_refused_on_purpose(failure)


def _may_be_fault_of_ours(failure: Failure) -> bool:
    """Whether the virtual GPU raised the error without meaning to. A real one might then not."""
    if raised := engine_errors.behind(failure.message):
        return not raised.is_refusal
    frames = [frame for frame, _ in traceback.walk_tb(failure.error.__traceback__)]
    return bool(frames) and stacks.is_ours(frames[-1])


def _advice_on_autocast(failure: Failure) -> list[Remark]:
    if not failure.reading.about_autocast:
        return []
    text = (
        "Pass the logits to `binary_cross_entropy_with_logits` or `BCEWithLogitsLoss`, or compute this loss"
        ' in float32 under `torch.autocast("cuda", enabled=False)`.'
    )
    return [*precision.autocast_remarks(failure.stack), advice(text)]


def _advice_on_fallback(failure: Failure) -> list[Remark]:
    if not (failure.reading.lacks_operator and _FALLBACK_VARIABLE in failure.message):
        return []
    text = f"Run this operator on the CPU, or set `{_FALLBACK_VARIABLE}=1` before `import torch`."
    if os.environ.get(_FALLBACK_VARIABLE, "0") == "0":
        return [advice(text)]
    return [note(f"`{_FALLBACK_VARIABLE}` was set too late: torch reads it as it is imported"), advice(text)]


def _lacks_dtype(evidence: Evidence) -> str | None:
    operator = headline.operator_name(evidence.failure)
    dtypes = [operand.dtype for operand in evidence.failure.operands if operand.is_tensor and operand.on_gpu]
    return f"{gpu.title()} has no {operator} for {dtypes[0]}" if operator and dtypes else None


def _lacks_operator(evidence: Evidence) -> str | None:
    failure = evidence.failure
    operator = headline.operator_name(failure)
    if failure.is_in_backward and failure.reading.operator:
        operator = f"`{failure.reading.operator.removeprefix('aten::').partition('.')[0]}`"
    return f"{gpu.title()} has no {operator}" if operator and failure.reading.lacks_operator else None


def _takes_own_kind(evidence: Evidence) -> str | None:
    constructor = headline.operator_name(evidence.failure)
    return f"{constructor} takes tensors and devices of its own kind only" if constructor else None


DTYPE = Refusal(
    code=Code.UNSUPPORTED_DTYPE,
    is_confirmed=only_gpu_refuses,
    find_strays=no_strays,
    find_cause=failing_line(f"the CPU has this operator for this dtype, but {gpu.title()} does not"),
    headline=_lacks_dtype,
    recovery=Recovery.RUN_ON_CPU,
)

OPERATOR = Refusal(
    code=Code.UNSUPPORTED_OPERATOR,
    is_confirmed=only_gpu_refuses,
    find_strays=no_strays,
    find_cause=failing_line(f"the CPU can do this, but {gpu.title()} cannot"),
    headline=_lacks_operator,
    remarks=lambda failure: [*_advice_on_autocast(failure), *_advice_on_fallback(failure)],
    recovery=Recovery.RUN_ON_CPU,
)

LEGACY_CONSTRUCTOR = Refusal(
    code=Code.LEGACY_CONSTRUCTOR,
    is_confirmed=lambda failure: messages.speaks_of_gpu(str(failure.error)),
    find_strays=no_strays,
    find_cause=failing_line("this constructor makes tensors on one kind of device only"),
    headline=_takes_own_kind,
    recovery=Recovery.CONSTRUCT_THEN_MOVE,
)
