"""What a `GradScaler` refuses. Programs turn it off without a GPU, and it then checks nothing."""

import ast
from typing import Any

import torch

from samedevice.model.codes import Code
from samedevice.pytorch import gpu, landmarks
from samedevice.pytorch.diagnose import headline, precision
from samedevice.pytorch.diagnose.causes import source_clues
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.refusals.record import (
    Recovery,
    Refusal,
    failing_line,
    no_strays,
    pytorchs_own_sentence,
)
from samedevice.pytorch.diagnose.strays import Strays
from samedevice.pytorch.tracking import operands
from samedevice.runtime import source
from samedevice.runtime.objects import attributes_of, is_a
from samedevice.syntax import gpu_conditions


def _variable(failure: Failure, name: str) -> Any:
    """A variable of the scaler's method that raised the error, or None if something else did."""
    frame = failure.frames[-1] if failure.frames else None
    return frame.live.f_locals.get(name) if frame and landmarks.SCALER.matches(frame.position.code) else None


def _is_off_without_gpu(failure: Failure) -> bool:
    """A scaler that the user's source does not show is a library's, and is taken to be for the GPU."""
    if attributes_of(_variable(failure, "self")).get("_device") != gpu.current().type:
        return False
    return all(map(gpu_conditions.is_on_for_gpu_only, source_clues.calls_to(failure, "GradScaler")))


def _is_refused_by_scaler(failure: Failure) -> bool:
    """Whether one of its own checks has failed. Any other error in its code would come without it too."""
    site = source.site_at(failure.stack[-1]) if _variable(failure, "self") else None
    return (
        site is not None
        and isinstance(site.statement, ast.Raise | ast.Assert)
        and _is_off_without_gpu(failure)
    )


def _find_half_weights(failure: Failure) -> None:
    optimizer = _variable(failure, "optimizer")
    groups = optimizer.param_groups if is_a(optimizer, torch.optim.Optimizer) else []
    weights = operands.flatten(("parameter", weight) for group in groups for weight in group["params"])
    trained = [weight for weight in weights if weight.value.grad is not None]
    failure.operands = [weight for weight in trained if weight.is_half_precision and weight.on_gpu][:1]


def _has_half_weights(failure: Failure) -> bool:
    return bool(failure.operands and (_is_off_without_gpu(failure) or precision.narrowed_operands(failure)))


def _where_weights_were_cast(evidence: Evidence) -> Cause:
    cast = evidence.origin.narrowed if evidence.origin else None
    place = cast.place if cast else None
    return Cause(Code.HALF_WEIGHTS, place, "the weights that are trained got half precision here")


def _cannot_unscale(evidence: Evidence) -> str | None:
    if evidence.stray is None:
        return None
    name = headline.name_of(evidence.stray, evidence) or "a weight"
    return f"{name} is trained in {evidence.stray.dtype}, and `GradScaler` needs float32 gradients"


HALF_WEIGHTS = Refusal(
    code=Code.HALF_WEIGHTS,
    find_operands=_find_half_weights,
    is_confirmed=_has_half_weights,
    find_strays=lambda failure, _holders: Strays(failure.operands),
    find_cause=_where_weights_were_cast,
    headline=_cannot_unscale,
    recovery=Recovery.NONE,
)

SCALER_MISUSE = Refusal(
    code=Code.SCALER_MISUSE,
    find_operands=lambda _failure: None,
    is_confirmed=_is_refused_by_scaler,
    find_strays=no_strays,
    find_cause=failing_line("the scaler refuses this call. Without a GPU it is off, and checks nothing"),
    headline=pytorchs_own_sentence,
    recovery=Recovery.NONE,
)
