"""Tensors on two devices met in one operator."""

from samedevice.model.codes import Code
from samedevice.model.devices import META
from samedevice.model.findings import Remark, advice
from samedevice.pytorch import messages
from samedevice.pytorch.diagnose import headline, replay, strays
from samedevice.pytorch.diagnose.causes import (
    device_sources,
    graphs,
    helpers,
    mismatch,
    movers,
    source_clues,
    wrappers,
)
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.refusals.record import Recovery, Refusal
from samedevice.pytorch.tracking import operands


def _is_confirmed(failure: Failure) -> bool:
    devices, named = {operand.device for operand in failure.operands}, failure.reading.devices
    if META in devices or META in named:
        return False
    if failure.involves_gpu and len(devices) > 1:
        return True
    if failure.reading.also_without_gpu and not failure.involves_gpu:
        return False
    return any(device.is_gpu for device in named)


def passes_on_one_device(failure: Failure) -> bool:
    """For an error in any words: the tensors are on several devices, and the call works on one."""
    call, devices = failure.call, {operand.device for operand in failure.operands if operand.is_tensor}
    gpu = next((device for device in devices if device.is_gpu), None)
    if not (call and gpu) or len(devices) < 2 or META in devices or not replay.passes_on_cpu(call):
        return False
    if len(operands.tensor_devices(failure.operands)) > 1 and messages.speaks_of_devices(failure.message):
        return True
    return replay.passes_on(gpu, call) and replay.fails_again(call, failure.error)


def _launch_on_other_gpu(evidence: Evidence) -> Cause | None:
    """For a Triton kernel whose tensors agree on a GPU, which is not the current one."""
    failure = evidence.failure
    if not strays.gpu_of_kernel_that_missed(failure) or len(operands.tensor_devices(failure.operands)) > 1:
        return None
    text = "a Triton kernel runs on the current GPU, whichever its tensors are on"
    remedy = advice(
        "Launch it within `with torch.cuda.device(x.device):`, or call `torch.cuda.set_device` first."
    )
    return Cause(Code.WRONG_GPU, evidence.failing_place, text, [remedy])


def find_cause(evidence: Evidence) -> Cause:
    if launch := _launch_on_other_gpu(evidence):
        return launch
    cause = mismatch.explain(evidence, evidence.origin) if evidence.origin else graphs.explain(evidence)
    # Each of these may know why the line that the first rules found did what it did.
    for rules in (wrappers, movers, device_sources, helpers):
        if deeper := rules.explain(evidence, cause):
            return deeper.instead_of(cause)
    return cause


def _remarks(failure: Failure) -> list[Remark]:
    on_wrapper = wrappers.where_built(failure) if failure.reading.before_replication else []
    return [*source_clues.bare_devices(failure), *on_wrapper]


DEVICE_MISMATCH = Refusal(
    code=Code.DEVICE_MISMATCH,
    is_confirmed=_is_confirmed,
    find_strays=strays.of_mismatch,
    find_cause=find_cause,
    headline=headline.about_stray,
    remarks=_remarks,
    recovery=Recovery.GATHER_OPERANDS,
)
