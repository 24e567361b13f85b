"""Whether a device error in a lifted call is a bug: whether the caller has done its part."""

import torch

from samedevice.model.codes import Code
from samedevice.model.places import innermost_user
from samedevice.pytorch import gpu
from samedevice.pytorch.diagnose import refusals
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.lift import provenance
from samedevice.pytorch.lift.lifted_call import LiftedCall
from samedevice.pytorch.tracking import failed_call
from samedevice.pytorch.tracking.operands import Operand
from samedevice.runtime.stacks import Position

# Any GPU tensor would meet these, so the project's line is at fault whoever made the tensor.
_FAULTS_OF_THE_LINE = (
    Code.NUMPY_CONVERSION,
    Code.UNSUPPORTED_DTYPE,
    Code.UNSUPPORTED_OPERATOR,
    Code.NONDETERMINISTIC_OPERATOR,
    Code.RESULT_LAYOUT,
    Code.LEGACY_CONSTRUCTOR,
    Code.MOVED_PARAMETER,
    Code.MISSING_GPU,
    Code.HARD_CODED_CUDA,
    Code.MISSING_ARCHITECTURE,
    Code.UNSUPPORTED_CARD,
)


def failing_line(failure: Failure) -> Position | None:
    """The project's line that failed, or whose backward pass did. None if test code is what failed."""
    line = failure.user_frame.position if failure.user_frame else None
    if failure.autograd_node is not None and not (line and provenance.is_projects(line.code.co_filename)):
        line = innermost_user(failure.forward_stack)
    return line if line and provenance.is_projects(line.code.co_filename) else None


def is_proved(evidence: Evidence, call: LiftedCall) -> bool:
    failure, strays = evidence.failure, evidence.strays.operands
    if not failing_line(failure):
        return False
    code = refusals.of(failure.code).code
    if code in (Code.DEVICE_MISMATCH, Code.GENERATOR_DEVICE):
        return _is_projects_mismatch(evidence, call)
    if call.was_given_device:  # `x.to(device).numpy()` may mean its `device` to be the CPU
        return False
    if code is Code.MUST_BE_ON_CPU:
        # Users know to keep lengths and random states on the CPU, and a data set that is to be pinned.
        was_given = any(provenance.is_made_from_given(stray.origin) for stray in strays)
        return bool(strays) and not was_given and not failure.reading.about_pinning
    if code is Code.FLOAT64_ON_MPS:
        return not _may_be_asked_for_doubles(failure) and all(_is_projects_double(each) for each in strays)
    return code in _FAULTS_OF_THE_LINE


def _may_be_asked_for_doubles(failure: Failure) -> bool:
    """Whether the dtype may be the test's choice: as the default one, or by a variable."""
    variables = (value for frame in failure.frames if frame.user for value in frame.live.f_locals.values())
    return torch.get_default_dtype() is torch.float64 or any(value is torch.float64 for value in variables)


def _is_projects_double(stray: Operand) -> bool:
    return provenance.is_made_by_project(stray.origin)


def _is_projects_mismatch(evidence: Evidence, call: LiftedCall) -> bool:
    failure, strays = evidence.failure, evidence.strays.operands
    if failure.call_name == failed_call.TORCHSCRIPT:  # the stray is within the graph
        return all(operand.on_gpu for operand in failure.operands)
    on_other_gpu = [
        operand for operand in failure.operands if operand.on_gpu and operand.device != gpu.numbered(call.gpu)
    ]
    suspects = on_other_gpu or strays
    return bool(suspects) and all(_is_projects_stray(suspect, call) for suspect in suspects)


def _is_projects_stray(stray: Operand, call: LiftedCall) -> bool:
    if stray.on_gpu:  # nobody but the project has named another GPU
        return provenance.is_made_by_project(stray.origin)
    makings = provenance.makings_of(stray.origin)
    if not (stray.origin and makings):
        return False
    for root, making in zip(stray.origin.roots, makings, strict=True):
        # What a call that was not lifted has made, and a cache has kept, proves nothing.
        knew_of_gpu = making.in_lifted_call or making.at_import or root.site in call.left_behind
        if not (knew_of_gpu and making.is_projects_choice(call.stale_attributes)):
            return False
    return True
