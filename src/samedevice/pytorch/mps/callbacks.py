"""The functions that the core calls. Each returns its answer, or an exception for the core to throw."""

from typing import Any

from samedevice.pytorch import engine_errors, releases
from samedevice.pytorch.engine import execution, host_memory
from samedevice.pytorch.engine.operator_call import OperatorCall, Refused, Verdict
from samedevice.pytorch.engine.stand_ins import division, registry
from samedevice.pytorch.mps.api.device import count_visible_gpus, generator_gpu, is_macos_or_newer
from samedevice.pytorch.mps.api.memory import out_of_memory
from samedevice.pytorch.mps.rules import dtypes, layers, more_dtypes, operators, placement

__all__ = [
    "count_visible_gpus",
    "generator_gpu",
    "is_macos_or_newer",
    "judge",
    "lacked_dtype",
    "out_of_memory",
    "rescue",
]


def judge(*description: Any) -> Verdict | Exception:
    """Decide how a call runs, or how it fails. The core remembers a verdict, but no error."""
    try:
        return _judge(OperatorCall.from_core(*description))
    except Refused as refused:
        return engine_errors.refusal(refused.error)


def _judge(call: OperatorCall) -> Verdict:
    if layers.is_whole_layer(call):
        layers.check(call)
        return Verdict(on_host=False, stand_in=registry.stand_in_for(call))
    if call.family == "as_strided" and releases.MPS_HAS_OWN_VIEWS:  # the CPU's kernel refuses its tensors
        return Verdict()
    if execution.is_device_blind(call) and operators.is_implemented(call):
        return Verdict(on_host=False, stand_in=registry.stand_in_for(call))
    if not call.first_gpu and (call.device is None or call.device.is_cpu):
        return Verdict(on_host=False)  # a GPU's generator led here, and the CPU's kernel will refuse it
    if operators.falls_back(call):  # which takes its tensors from anywhere
        deciding = call.without([tensor for tensor in call.tensors if not tensor.on_gpu])
        return execution.verdict(call, deciding)._replace(waits=True, stand_in=registry.stand_in_for(call))
    if call.family != "_convolution" and execution.decomposes(call):
        return Verdict(on_host=False)
    deciding = placement.check(call)
    dtypes.check(call)
    operators.require_host_kernel(call)
    return execution.verdict(call, deciding)._replace(stand_in=registry.stand_in_for(call))


def lacked_dtype(dtype: str) -> Exception:
    """The error for a new tensor of a dtype that MPS cannot hold."""
    return engine_errors.refusal(dtypes.cannot_hold(dtype).error)


def rescue(message: str, *description: Any) -> str | Exception | None:
    """After a CPU kernel has failed: a stand-in to try instead, another error, or None to let it stand."""
    call = OperatorCall.from_core(*description)
    if not dtypes.is_about_holding(message):
        engine_errors.note_kernel_failure(message)
    return (
        more_dtypes.after_kernel_failure(call, message)
        or division.after_kernel_failure(call, message)
        or host_memory.after_kernel_failure(call, message)
    )
