"""The functions that the core calls. Each returns its answer, or an exception for the core to throw."""

from typing import Any

from samedevice.pytorch import engine_errors
from samedevice.pytorch.cuda import device_asserts
from samedevice.pytorch.cuda.api.devices import (
    bad_fork,
    count_visible_gpus,
    cuda_error,
    generator_gpu,
    missing_gpu,
)
from samedevice.pytorch.cuda.api.memory import out_of_memory
from samedevice.pytorch.cuda.graphs.capture import pageable_copy_in_capture
from samedevice.pytorch.cuda.rules import capabilities, determinism, dtypes, placement, variants
from samedevice.pytorch.engine import core, execution, host_memory, routing
from samedevice.pytorch.engine.memory_order import note_layout_change
from samedevice.pytorch.engine.operator_call import OperatorCall, Refused, Verdict, gpu_number
from samedevice.pytorch.engine.stand_ins import division, precision, registry

__all__ = [
    "bad_fork",
    "count_visible_gpus",
    "cuda_error",
    "generator_gpu",
    "judge",
    "missing_gpu",
    "note_layout_change",
    "out_of_memory",
    "pageable_copy_in_capture",
    "reclaimed_output",
    "rescue",
]


def judge(*description: Any) -> Verdict | Exception:
    """Decide how a call runs, or how it fails.

    The core remembers a verdict for calls with the same operands, and asks again after an error.
    """
    try:
        answer = _judge(OperatorCall.from_core(*description))
    except Refused as refused:
        answer = refused.error
    return engine_errors.refusal(answer) if isinstance(answer, Exception) else answer


def _judge(call: OperatorCall) -> Verdict | Exception:
    if call.key.startswith("Autograd") or execution.is_device_blind(call):
        return Verdict(gpu_number(call.first_gpu), on_host=False, stand_in=registry.stand_in_for(call))
    if not call.first_gpu and (call.device is None or call.device.is_cpu):
        return Verdict(on_host=False)  # a GPU's generator led here, and the CPU's kernel will refuse it
    if core.in_bad_fork():
        return cuda_error("initialization error")
    if error := routing.refuse_unknown(call):
        return error
    if execution.decomposes(call):
        return Verdict(on_host=False)
    deciding = placement.check(call, routing.generated_check(call))
    variants.check(call)
    dtypes.check(call)
    determinism.check(call)
    capabilities.check_build(call)
    if not registry.kernel_for(call) and (error := routing.refuse_without_host_kernel(call)):
        return error
    return execution.verdict(call, deciding)._replace(stand_in=registry.stand_in_for(call))


def reclaimed_output(number: int) -> None:
    from samedevice.pytorch.cuda.graphs import trees  # loaded only for `torch.compile`

    trees.reclaimed_output(number)


def rescue(message: str, *description: Any) -> str | Exception | None:
    """After a CPU kernel has failed: a stand-in to try instead, another error, or None to let it stand."""
    call = OperatorCall.from_core(*description)
    engine_errors.note_kernel_failure(message)
    return (
        precision.widened_stand_in(call, message)
        or division.after_kernel_failure(call, message)
        or host_memory.after_kernel_failure(call, message)
        or device_asserts.after_kernel_failure(call, message)
    )
