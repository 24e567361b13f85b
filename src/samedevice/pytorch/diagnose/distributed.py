"""Findings for what NCCL and CUDA IPC refuse."""

import torch

from samedevice.model.codes import Code
from samedevice.model.findings import Finding, note
from samedevice.pytorch import messages
from samedevice.pytorch.diagnose import finding
from samedevice.pytorch.diagnose.failure import Failure, frames_of, recognise

# By code: the finding's message, where the error's first sentence will not do, and what its line did.
_AT_FAILING_LINE = {
    Code.DUPLICATE_GPU: ("two ranks of an NCCL group use the same GPU", "this is where the ranks meet"),
    Code.UNSUPPORTED_COLLECTIVE: (None, "NCCL cannot do this"),
    Code.FORWARDED_GPU_TENSOR: ("a GPU tensor from another process is sent on", "this line sends it"),
}
# These causes are more to the point than that the tensor went to a collective.
_CLEARER = (Code.MODEL_NOT_MOVED, Code.DISCARDED_MOVE, Code.UNREGISTERED_MODULE, Code.CREATED_AFTER_MOVE)


def diagnose(error: BaseException) -> Finding | None:
    with finding.undisturbed():
        reading = (
            messages.read(str(error)) if isinstance(error, RuntimeError | ValueError | TypeError) else None
        )
        if not reading or reading.code not in (Code.CPU_COLLECTIVE, *_AT_FAILING_LINE):
            return None
        failure = recognise(error, frames_of(error))
        if failure and reading.code == Code.CPU_COLLECTIVE:
            return _stray(failure)
        return failure and at_failing_line(finding.describe(failure)[0])


def _stray(failure: Failure) -> Finding:
    failure.kind = Code.DEVICE_MISMATCH  # so that the tensor is traced to its origin
    found = finding.describe(failure)[0]
    if found.code not in _CLEARER:
        found.code = Code.CPU_COLLECTIVE
    found.remarks.append(note("an `nccl` group takes only GPU tensors"))
    return found


def at_failing_line(found: Finding) -> Finding:
    message, found.cause_text = _AT_FAILING_LINE[found.code]
    found.message, found.cause = message or found.message, found.location
    if found.code == Code.DUPLICATE_GPU:
        text = (
            f"the current GPU is cuda:{torch.cuda.current_device()}, of {torch.cuda.device_count()} visible"
        )
        found.remarks.append(note(text))
    return found
