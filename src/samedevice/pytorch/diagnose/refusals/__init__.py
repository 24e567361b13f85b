"""One record for each kind of error that a GPU raises. Every code that `messages.read` can give has one."""

from samedevice.model.codes import Code
from samedevice.pytorch.diagnose import quantized
from samedevice.pytorch.diagnose.causes import mismatch
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.refusals import (
    collectives,
    generators,
    graphs,
    half_precision,
    kernels,
    layout,
    macs,
    missing,
    moved_parameter,
    needs_cpu,
    offloaded,
    old_cards,
    overflow,
    recurrent,
    replicas,
    runtime_api,
    scaler,
    supplied,
    two_devices,
    unsupported,
    wrapped,
)
from samedevice.pytorch.diagnose.refusals.record import Refusal

_RECORDS = (
    two_devices.DEVICE_MISMATCH,
    needs_cpu.NUMPY_CONVERSION,
    needs_cpu.MUST_BE_ON_CPU,
    needs_cpu.CUDA_IN_FORK,
    runtime_api.ALLOCATOR_SETTING,
    runtime_api.UNFINISHED_EVENT,
    supplied.heeding_objections(unsupported.DTYPE),
    unsupported.OPERATOR,
    unsupported.LEGACY_CONSTRUCTOR,
    generators.GENERATOR_DEVICE,
    moved_parameter.MOVED_PARAMETER,
    old_cards.UNSUPPORTED_CARD,
    old_cards.MISSING_ARCHITECTURE,
    macs.HARD_CODED_CUDA,
    macs.FLOAT64,
    missing.GPU,
    missing.GPU_OF_CHECKPOINT,
    missing.MEMORY,
    missing.DEVICE_ASSERT,
    missing.DEVICE_ATTRIBUTE,
    half_precision.UNEXPECTED_HALF,
    half_precision.CONSTANT_OVERFLOW,
    overflow.HALF_OVERFLOW,
    scaler.HALF_WEIGHTS,
    scaler.SCALER_MISUSE,
    recurrent.EVAL_BACKWARD,
    recurrent.DOUBLE_BACKWARD,
    recurrent.STATE_LAYOUT,
    supplied.heeding_objections(kernels.NO_ATTENTION_KERNEL),
    kernels.NONDETERMINISTIC_OPERATOR,
    layout.RESULT_LAYOUT,
    graphs.GRAPH_CAPTURE,
    graphs.OVERWRITTEN_OUTPUT,
    offloaded.OFFLOADED_WEIGHT,
    replicas.REPLICA_PARAMETERS,
    replicas.REPLICA_SPLIT,
    wrapped.WRAPPED_MODULE,
    wrapped.GATHERED_SCALAR,
    collectives.CPU_TENSOR,
    collectives.DUPLICATE_GPU,
    collectives.UNSUPPORTED,
    collectives.FORWARDED_TENSOR,
)

BY_CODE = {record.code: record for record in _RECORDS}
# Some wordings suggest a cause for a mismatch. That is all that a log has, but a run can work it out.
BY_CODE |= dict.fromkeys((Code.OPTIMIZER_STATE, Code.WRONG_GPU), two_devices.DEVICE_MISMATCH)

# The kinds that can be told whatever the error's words, each with its test. The first to hold decides.
BY_CAUSE = (
    (Code.DEVICE_MISMATCH, two_devices.passes_on_one_device),
    (Code.DEVICE_MISMATCH, quantized.is_mismatch),
    (Code.UNSUPPORTED_DTYPE, quantized.lacks_dtype),
    (Code.UNSUPPORTED_OPERATOR, quantized.lacks_block_size),
    (Code.OFFLOADED_WEIGHT, offloaded.OFFLOADED_WEIGHT.is_confirmed),
    (Code.SCALER_MISUSE, scaler.SCALER_MISUSE.is_confirmed),
    (Code.WRAPPED_MODULE, wrapped.WRAPPED_MODULE.is_confirmed),
    (Code.GATHERED_SCALAR, wrapped.GATHERED_SCALAR.is_confirmed),
    (Code.RESULT_LAYOUT, layout.RESULT_LAYOUT.is_confirmed),
    (Code.CONSTANT_OVERFLOW, half_precision.CONSTANT_OVERFLOW.is_confirmed),
    (Code.UNEXPECTED_HALF, half_precision.UNEXPECTED_HALF.is_confirmed),
    (Code.UNSUPPORTED_OPERATOR, unsupported.fails_on_gpu_alone),
)


def of(code: Code) -> Refusal:
    return BY_CODE[code]


def cause_of(evidence: Evidence) -> Cause:
    return (
        runtime_api.event_on_other_gpu(evidence)
        or mismatch.dropped_move(evidence)
        or of(evidence.failure.code).find_cause(evidence)
    )
