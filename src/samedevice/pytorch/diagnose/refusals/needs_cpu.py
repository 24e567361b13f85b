"""A GPU tensor went where only a CPU tensor will do."""

import itertools

import torch

from samedevice.model.codes import Code
from samedevice.model.devices import CPU
from samedevice.model.findings import Remark, RemarkKind, advice, note
from samedevice.model.places import innermost_user
from samedevice.pytorch import landmarks, messages
from samedevice.pytorch.diagnose import failing_operands, headline, strays
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.refusals.record import Recovery, Refusal
from samedevice.pytorch.diagnose.strays import LazyHolders, Strays
from samedevice.pytorch.tracking.origins import Step
from samedevice.runtime import source
from samedevice.runtime.objects import evaluate
from samedevice.syntax import nodes
from samedevice.syntax.sites import Site

_NUMPY_READS_CPU = "NumPy can read only the CPU's memory"
_KEEP_OFF_GPU = (
    "This one must stay on the CPU, and `map_location` moves it with the rest. Call `.cpu()` on it where"
    ' it is used, or load with `map_location="cpu"`.'
)


def _all_on_gpu(failure: Failure, _holders: LazyHolders) -> Strays:
    return Strays(
        [operand for operand in failure.operands if operand.on_gpu and not operand.is_generator], CPU
    )


def _meant_for_cpu(failure: Failure, holders: LazyHolders) -> Strays:
    """The GPU tensors for parameters that are known to stay on the CPU, or else all of them."""
    on_gpu = _all_on_gpu(failure, holders).operands
    return Strays([operand for operand in on_gpu if operand.name in strays.ON_CPU_BY_DESIGN] or on_gpu, CPU)


def _numpy_cause(evidence: Evidence) -> Cause:
    cause = _where_converted_or_made(evidence)
    if collector := _where_collected(evidence):
        text = "it was collected here, and is still on the GPU"
        remarks = [Remark(RemarkKind.COLLECTED, _NUMPY_READS_CPU, collector.place)]
        return Cause(Code.NUMPY_CONVERSION, collector.place, text, remarks).instead_of(cause)
    return cause


def _where_collected(evidence: Evidence) -> Site | None:
    """The one call that fills the list which is converted, in the functions that are running."""
    holders = evidence.holders.all_above([evidence.stray.value]) if evidence.stray else set()
    fillers = set()
    for frame in evidence.failure.frames:
        site = source.site_at(frame.position) if frame.user else None
        for call in site.at(site.scope).calls() if site else ():
            if nodes.method(call.node) in ("append", "extend"):
                filled = evaluate(nodes.receiver(call.node), frame.live)
                if type(filled) is list and id(filled) in holders:
                    fillers.add(call)
    return fillers.pop() if len(fillers) == 1 else None


def _where_converted_or_made(evidence: Evidence) -> Cause:
    """The failing line, unless a library converts there, unasked, what another function made."""
    failure, origin = evidence.failure, evidence.origin
    if origin and failure.user_frame and not failure.stack[-1].user:
        made_here = any(position.code is failure.user_frame.position.code for position in origin.made.stack)
        # For a tensor that a model made, the line that called the model.
        outside = itertools.takewhile(
            lambda position: not landmarks.MODULE_CALL.matches(position.code), origin.made.stack
        )
        maker = innermost_user(list(outside))
        if maker and not made_here:
            return Cause(
                Code.NUMPY_CONVERSION, maker.place, _put_on_gpu(origin.made), [note(_NUMPY_READS_CPU)]
            )
    return Cause(Code.NUMPY_CONVERSION, evidence.failing_place, _NUMPY_READS_CPU)


def _where_put_on_gpu(evidence: Evidence, failing_line_text: str) -> Cause:
    code, origin = evidence.failure.code, evidence.origin
    if origin and (load := origin.handoff_that(RemarkKind.LOADED)):
        text = f"it was loaded onto {load.device} here, along with everything else in the file"
        return Cause(Code.CHECKPOINT_LOCATION, load.place, text, [advice(_KEEP_OFF_GPU)])
    for step in reversed(origin.steps) if origin else ():
        if step.place and not step.handoff_kind:
            return Cause(code, step.place, _put_on_gpu(step), stack=step.stack)
    return Cause(code, evidence.failing_place, failing_line_text)


def _put_on_gpu(step: Step) -> str:
    return f"it was {'moved to' if step.is_move else 'made on'} {step.device} here"


NUMPY_CONVERSION = Refusal(
    code=Code.NUMPY_CONVERSION,
    is_confirmed=lambda failure: failure.involves_gpu or messages.speaks_of_gpu(failure.message),
    find_strays=_all_on_gpu,
    find_cause=_numpy_cause,
    headline=lambda evidence: headline.stray_is_on(evidence, ", where NumPy cannot read it"),
    recovery=Recovery.COPY_STRAYS_TO_CPU,
)

MUST_BE_ON_CPU = Refusal(
    code=Code.MUST_BE_ON_CPU,
    is_confirmed=lambda failure: failure.involves_gpu or failure.reading.certain,
    find_strays=_meant_for_cpu,
    find_cause=lambda evidence: _where_put_on_gpu(evidence, "this needs a tensor on the CPU"),
    headline=headline.about_stray,
    recovery=Recovery.COPY_STRAYS_TO_CPU,
)

CUDA_IN_FORK = Refusal(
    code=Code.CUDA_IN_FORK,
    find_operands=failing_operands.find_nearest_on_gpu,
    is_confirmed=lambda failure: failure.reading.certain or torch.cuda._is_in_bad_fork(),
    find_strays=_all_on_gpu,
    find_cause=lambda evidence: _where_put_on_gpu(
        evidence, "this line uses CUDA in a process that was forked after CUDA had started"
    ),
    headline=lambda evidence: headline.stray_is_on(evidence, ", which a forked process cannot use"),
    recovery=Recovery.NONE,
)
