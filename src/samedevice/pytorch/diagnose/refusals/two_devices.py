"""Tensors on two devices met in one operator."""

from samedevice.model.codes import Code
from samedevice.model.devices import META
from samedevice.pytorch.diagnose import headline, strays
from samedevice.pytorch.diagnose.causes import graphs, mismatch, source_clues
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.refusals.record import Recovery, Refusal


def _is_confirmed(failure: Failure) -> bool:
    devices, named = {operand.device for operand in failure.operands}, failure.reading.devices
    if META in devices or META in named:
        return False
    if failure.involves_gpu and len(devices) > 1:
        return True
    if failure.reading.also_without_gpu and not failure.involves_gpu:
        return False
    return any(device.is_gpu for device in named)


def find_cause(evidence: Evidence) -> Cause:
    return mismatch.explain(evidence, evidence.origin) if evidence.origin else graphs.explain(evidence)


DEVICE_MISMATCH = Refusal(
    code=Code.DEVICE_MISMATCH,
    is_confirmed=_is_confirmed,
    find_strays=strays.of_mismatch,
    find_cause=find_cause,
    headline=headline.about_stray,
    remarks=source_clues.bare_devices,
    recovery=Recovery.GATHER_OPERANDS,
)
