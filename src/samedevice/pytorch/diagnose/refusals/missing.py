"""The program asks for something that is not there: a GPU, its memory, an element, or a module's `device`."""

import torch

from samedevice.model.codes import Code
from samedevice.pytorch import landmarks
from samedevice.pytorch.diagnose.causes import gpu_number
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.refusals.record import (
    Recovery,
    Refusal,
    failing_line,
    no_strays,
    pytorchs_own_sentence,
    wording_is_certain,
)


def _where_number_is_given(evidence: Evidence) -> Cause:
    if place := gpu_number.find(evidence.failure):
        return Cause(Code.MISSING_GPU, place, "the GPU's number is given here")
    return Cause(Code.MISSING_GPU, evidence.failing_place, "this line asks for it")


def _gpus_that_are_there(_evidence: Evidence) -> str:
    last = torch.cuda.device_count() - 1
    present = f"cuda:0 to cuda:{last}" if last else "only cuda:0"
    return f"the program asks for a GPU that is not there: this machine has {present}"


GPU = Refusal(
    code=Code.MISSING_GPU,
    is_confirmed=wording_is_certain,
    find_strays=no_strays,
    find_cause=_where_number_is_given,
    headline=_gpus_that_are_there,
    recovery=Recovery.USE_LAST_GPU,
)

GPU_OF_CHECKPOINT = Refusal(
    code=Code.CHECKPOINT_LOCATION,
    is_confirmed=wording_is_certain,
    find_strays=no_strays,
    find_cause=failing_line("this loads a tensor onto a GPU that this machine lacks"),
    headline=pytorchs_own_sentence,
    recovery=Recovery.NONE,
)

# For a real GPU. A virtual one keeps an incident, from which `out_of_memory.py` says more.
MEMORY = Refusal(
    code=Code.OUT_OF_MEMORY,
    is_confirmed=wording_is_certain,
    find_strays=no_strays,
    find_cause=failing_line("this line asked for more memory than was left"),
    headline=pytorchs_own_sentence,
    recovery=Recovery.NONE,
)

# This too is for a real GPU, which reports an assert at some later call.
DEVICE_ASSERT = Refusal(
    code=Code.DEVICE_ASSERT,
    is_confirmed=wording_is_certain,
    find_strays=no_strays,
    find_cause=failing_line("the assert was in this line or an earlier one: `CUDA_LAUNCH_BLOCKING=1` tells"),
    headline=pytorchs_own_sentence,
    recovery=Recovery.NONE,
)

DEVICE_ATTRIBUTE = Refusal(
    code=Code.MISSING_DEVICE_ATTRIBUTE,
    is_confirmed=lambda failure: landmarks.MODULE_GETATTR.is_in(failure.stack[-1:]),
    find_strays=no_strays,
    find_cause=failing_line("a module may span several devices, so it has no `device`"),
    headline=pytorchs_own_sentence,
    recovery=Recovery.NONE,
)
