"""The CPU can do something, and CUDA cannot."""

from samedevice.model.codes import Code
from samedevice.pytorch import messages
from samedevice.pytorch.diagnose import headline, replay
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.refusals.record import Recovery, Refusal, failing_line, no_strays


def _only_gpu_refuses(failure: Failure) -> bool:
    if failure.call and failure.call.is_repeatable:
        return failure.involves_gpu and replay.passes_on_cpu(failure.call)
    return failure.reading.certain


def _lacks_dtype(evidence: Evidence) -> str | None:
    operator = headline.operator_name(evidence.failure)
    dtypes = [operand.dtype for operand in evidence.failure.operands if operand.is_tensor and operand.on_gpu]
    return f"CUDA has no {operator} for {dtypes[0]}" if operator and dtypes else None


def _lacks_operator(evidence: Evidence) -> str | None:
    operator = headline.operator_name(evidence.failure)
    return f"CUDA has no {operator}" if operator and evidence.failure.reading.lacks_operator else None


def _takes_own_kind(evidence: Evidence) -> str | None:
    constructor = headline.operator_name(evidence.failure)
    return f"{constructor} takes tensors and devices of its own kind only" if constructor else None


DTYPE = Refusal(
    code=Code.UNSUPPORTED_DTYPE,
    is_confirmed=_only_gpu_refuses,
    find_strays=no_strays,
    find_cause=failing_line("the CPU has this operator for this dtype, but CUDA does not"),
    headline=_lacks_dtype,
    recovery=Recovery.RUN_ON_CPU,
)

OPERATOR = Refusal(
    code=Code.UNSUPPORTED_OPERATOR,
    is_confirmed=_only_gpu_refuses,
    find_strays=no_strays,
    find_cause=failing_line("the CPU can do this, but CUDA cannot"),
    headline=_lacks_operator,
    recovery=Recovery.RUN_ON_CPU,
)

LEGACY_CONSTRUCTOR = Refusal(
    code=Code.LEGACY_CONSTRUCTOR,
    is_confirmed=lambda failure: messages.speaks_of_cuda(str(failure.error)),
    find_strays=no_strays,
    find_cause=failing_line("this constructor makes tensors on one kind of device only"),
    headline=_takes_own_kind,
    recovery=Recovery.CONSTRUCT_THEN_MOVE,
)
