"""One record for each kind of error that a GPU raises. Every code that `messages.read` can give has one."""

from samedevice.model.codes import Code
from samedevice.pytorch.diagnose.refusals import (
    collectives,
    generators,
    missing,
    moved_parameter,
    needs_cpu,
    two_devices,
    unsupported,
)
from samedevice.pytorch.diagnose.refusals.record import Refusal

_RECORDS = (
    two_devices.DEVICE_MISMATCH,
    needs_cpu.NUMPY_CONVERSION,
    needs_cpu.MUST_BE_ON_CPU,
    needs_cpu.CUDA_IN_FORK,
    unsupported.DTYPE,
    unsupported.OPERATOR,
    unsupported.LEGACY_CONSTRUCTOR,
    generators.GENERATOR_DEVICE,
    moved_parameter.MOVED_PARAMETER,
    missing.GPU,
    missing.GPU_OF_CHECKPOINT,
    missing.MEMORY,
    missing.DEVICE_ATTRIBUTE,
    collectives.CPU_TENSOR,
    collectives.DUPLICATE_GPU,
    collectives.UNSUPPORTED,
    collectives.FORWARDED_TENSOR,
)

BY_CODE = {record.code: record for record in _RECORDS}
# Some wordings suggest a cause for a mismatch. That is all that a log has, but a run can work it out.
BY_CODE |= dict.fromkeys((Code.OPTIMIZER_STATE, Code.WRONG_GPU), two_devices.DEVICE_MISMATCH)


def of(code: Code) -> Refusal:
    return BY_CODE[code]
