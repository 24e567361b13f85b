"""What NCCL and CUDA's sharing between processes refuse."""

import dataclasses
from collections.abc import Callable

import torch

from samedevice.model.codes import Code
from samedevice.model.findings import Remark, note
from samedevice.pytorch.diagnose import headline, strays
from samedevice.pytorch.diagnose.causes import source_clues
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.refusals import two_devices
from samedevice.pytorch.diagnose.refusals.record import (
    Recovery,
    Refusal,
    no_strays,
    pytorchs_own_sentence,
    wording_is_certain,
)

FORWARDED_HEADLINE = "a GPU tensor from another process is sent on"
FORWARDED_CAUSE = "this line sends it"

# These causes are more to the point than that the tensor went to a collective.
_CLEARER = (Code.MODEL_NOT_MOVED, Code.DISCARDED_MOVE, Code.UNREGISTERED_MODULE, Code.CREATED_AFTER_MOVE)


def _why_on_cpu(evidence: Evidence) -> Cause:
    cause = two_devices.find_cause(evidence)
    return cause if cause.code in _CLEARER else dataclasses.replace(cause, code=Code.CPU_COLLECTIVE)


def _innermost_line(text: str) -> Callable[[Evidence], Cause]:
    """As `failing_line`, but a library's line will do, since a launcher may run none of the user's."""

    def find_cause(evidence: Evidence) -> Cause:
        failure = evidence.failure
        return Cause(failure.code, evidence.failing_place or failure.stack[-1].place, text)

    return find_cause


def _current_gpu(_failure: Failure) -> list[Remark]:
    return [
        note(f"the current GPU is cuda:{torch.cuda.current_device()}, of {torch.cuda.device_count()} visible")
    ]


CPU_TENSOR = Refusal(
    code=Code.CPU_COLLECTIVE,
    is_confirmed=wording_is_certain,
    find_strays=strays.of_mismatch,
    find_cause=_why_on_cpu,
    headline=headline.about_stray,
    remarks=lambda failure: [
        *source_clues.bare_devices(failure),
        note("an `nccl` group takes only GPU tensors"),
    ],
    recovery=Recovery.NONE,
)

DUPLICATE_GPU = Refusal(
    code=Code.DUPLICATE_GPU,
    is_confirmed=wording_is_certain,
    find_strays=no_strays,
    find_cause=_innermost_line("this is where the ranks meet"),
    headline=lambda _evidence: "two ranks of an NCCL group use the same GPU",
    remarks=_current_gpu,
    recovery=Recovery.NONE,
)

UNSUPPORTED = Refusal(
    code=Code.UNSUPPORTED_COLLECTIVE,
    is_confirmed=wording_is_certain,
    find_strays=no_strays,
    find_cause=_innermost_line("the group cannot do this with these GPU tensors"),
    headline=pytorchs_own_sentence,
    recovery=Recovery.NONE,
)

FORWARDED_TENSOR = Refusal(
    code=Code.FORWARDED_GPU_TENSOR,
    is_confirmed=wording_is_certain,
    find_strays=no_strays,
    find_cause=_innermost_line(FORWARDED_CAUSE),
    headline=lambda _evidence: FORWARDED_HEADLINE,
    recovery=Recovery.NONE,
)
