"""The operators that MPS lacks, and `PYTORCH_ENABLE_MPS_FALLBACK`."""

import os
import sys
import warnings
from dataclasses import dataclass

import torch

from samedevice.pytorch import engine_errors, releases
from samedevice.pytorch.engine import routing
from samedevice.pytorch.engine.operator_call import OperatorCall, Refused
from samedevice.pytorch.engine.stand_ins import registry
from samedevice.pytorch.engine.stand_ins.invocation import Invocation
from samedevice.runtime import stacks

FALLBACK_VARIABLE = "PYTORCH_ENABLE_MPS_FALLBACK"


@dataclass
class _Fallback:
    is_enabled: bool = False
    has_warned: bool = False  # torch does so once, whatever the operator


_fallback = _Fallback()


def install() -> None:
    """As on a Mac, the variable is read when torch is imported, and never again."""
    _fallback.is_enabled = os.environ.get(FALLBACK_VARIABLE, "0") != "0"


def is_implemented(call: OperatorCall) -> bool:
    """A library's operator counts as implemented, since its build for a Mac may have a kernel."""
    if call.operator.startswith("aten::"):
        return routing.is_listed(call)
    return not call.operator.startswith(("c10d::", *routing.CPU_NAMESPACES))


def falls_back(call: OperatorCall) -> bool:
    """Whether the CPU computes the call in place of MPS. Refuses it if neither does."""
    if is_implemented(call):
        return False
    if _is_refused_as_it_runs(call):
        return True
    if not _may_fall_back(call):
        raise _not_implemented(call.operator)
    require_host_kernel(call)
    warn_of_fallback(call.operator)
    return True


def _may_fall_back(call: OperatorCall) -> bool:
    is_allowed = _fallback.is_enabled or call.family in releases.MPS_ALWAYS_FALLS_BACK
    return is_allowed and not call.operator.startswith("c10d::")


def _is_refused_as_it_runs(call: OperatorCall) -> bool:
    """A backward pass cannot be made again, so `--keep-going` must be able to waive each such refusal."""
    return "backward" in call.family and not (is_implemented(call) or _may_fall_back(call))


@registry.checks(keys=("MPS",), when=_is_refused_as_it_runs)
def _refuse_in_backward(call: Invocation) -> None:
    engine_errors.refuse_unless_waived(_not_implemented(call.operator).error)


def require_host_kernel(call: OperatorCall) -> None:
    if call.operator.startswith("torchvision::"):  # its build for a Mac has kernels
        return
    if not (registry.kernel_for(call) or routing.has_host_kernel(call)):
        raise _not_implemented(call.operator)


def warn_of_fallback(operator: str) -> None:
    if _fallback.has_warned:
        return
    _fallback.has_warned = True
    frames = enumerate(stacks.outwards(sys._getframe()), start=1)
    warnings.warn(
        f"The operator '{operator}' is not currently supported on the MPS backend and will fall back to run "
        "on the CPU. This may have performance implications.",
        stacklevel=next((level for level, frame in frames if not stacks.is_ours(frame)), 1),
    )


def _not_implemented(operator: str) -> Refused:
    if releases.MPS_ASKS_FOR_USE_CASES:
        request = (
            "considered for addition please comment on https://github.com/pytorch/pytorch/issues/141287 and "
            "mention use-case, that resulted in missing op as well as commit hash "
            f"{torch.version.git_version}"
        )
    else:
        request = (
            "added in priority during the prototype phase of this feature, please comment on "
            "https://github.com/pytorch/pytorch/issues/77764"
        )
    way_round = (
        "Please note, that distributed operators can not fall back to CPU"
        if operator.startswith("c10d::")
        else f"As a temporary fix, you can set the environment variable `{FALLBACK_VARIABLE}=1` to use the "
        "CPU as a fallback for this op. WARNING: this will be slower than running natively on MPS."
    )
    return Refused(
        f"The operator '{operator}' is not currently implemented for the MPS device. If you want this op to "
        f"be {request}. {way_round}",
        NotImplementedError,
    )
