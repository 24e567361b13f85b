"""A `view` that fails because a CUDA kernel has laid out its result otherwise than the CPU's would."""

import torch

from samedevice.model.codes import Code
from samedevice.model.findings import Remark, RemarkKind
from samedevice.model.places import same_line
from samedevice.pytorch import incidents
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.refusals.record import Recovery, Refusal, no_strays
from samedevice.pytorch.incidents import LayoutChange
from samedevice.runtime import debug

_VIEWS = ("view", "view_as")


def _culprit(failure: Failure) -> LayoutChange | None:
    """The call in the tensor's history with whose layout on a CPU the view would have worked."""
    viewed = failure.operands[0] if failure.call_name in _VIEWS and failure.operands else None
    if not (viewed and viewed.on_gpu and viewed.origin) or _can_view(failure, viewed.value.stride()):
        return None
    history = [step.place for step in viewed.origin.steps]  # it keeps one step for each line
    for change in tuple(incidents.layout_changes):
        if any(same_line(change.made_at.place, place) for place in history):
            strides = _strides_on_cpu(viewed.value, change)
            if strides and _can_view(failure, strides):
                return change
    return None


def _strides_on_cpu(tensor: torch.Tensor, change: LayoutChange) -> tuple[int, ...] | None:
    """None unless each of the tensor's dimensions lies within one of the changed result's."""
    strides = []
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        within = (
            stride // on_gpu * on_cpu
            for length, on_cpu, on_gpu in zip(
                change.shape, change.cpu_strides, change.gpu_strides, strict=True
            )
            if length > 1 and stride % on_gpu == 0 and stride * (size - 1) < on_gpu * length
        )
        strides.append(next(within, None) if size > 1 else 0)
    return None if None in strides else tuple(stride or 0 for stride in strides)


def _can_view(failure: Failure, strides: tuple[int, ...]) -> bool:
    assert failure.call
    tensor, *rest = failure.call.args
    hollow = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device="meta")
    try:
        failure.call.function(hollow, *rest, **failure.call.kwargs)
    except (RuntimeError, TypeError, ValueError) as error:
        debug.say("diagnosis", f"the view fails with strides {strides}: {error!r}")
        return False
    return True


def _where_it_is_viewed(evidence: Evidence) -> Cause:
    culprit = _culprit(evidence.failure)
    assert culprit
    cause = Cause(
        Code.RESULT_LAYOUT, evidence.failing_place, "this view relies on the layout that a CPU gives"
    )
    made_at, shape, on_cpu, on_gpu = culprit
    text = (
        f"this gave a result of shape {list(shape)} the strides {list(on_gpu)}, "
        f"where a CPU gives {list(on_cpu)}"
    )
    cause.remarks.append(Remark(RemarkKind.DERIVED, text, made_at.place))
    return cause


RESULT_LAYOUT = Refusal(
    code=Code.RESULT_LAYOUT,
    is_confirmed=lambda failure: _culprit(failure) is not None,
    find_strays=no_strays,
    find_cause=_where_it_is_viewed,
    headline=lambda _evidence: (
        "the tensor cannot be viewed in this shape, as it lies otherwise in a GPU's memory"
    ),
    recovery=Recovery.MAKE_CONTIGUOUS,
)
