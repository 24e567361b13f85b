"""What a program that was written for NVIDIA's cards meets on a Mac."""

import re

from samedevice.model.codes import Code
from samedevice.pytorch import gpu
from samedevice.pytorch.diagnose import headline
from samedevice.pytorch.diagnose.causes import gpu_number
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.refusals.record import Recovery, Refusal, wording_is_certain
from samedevice.pytorch.diagnose.strays import LazyHolders, Strays
from samedevice.pytorch.tracking.origins import Step
from samedevice.runtime import source

_DOUBLES = ("float64", "complex128")
_ASKS_FOR_DOUBLES = re.compile(r"\b(float64|c?double|complex128|DoubleTensor)\b")


def _where_cuda_is_named(evidence: Evidence) -> Cause:
    if place := gpu_number.find_cuda(evidence.failure):
        return Cause(Code.HARD_CODED_CUDA, place, "CUDA is chosen here, whatever the machine has")
    return Cause(
        Code.HARD_CODED_CUDA, evidence.failing_place, "this line needs CUDA, whatever the machine has"
    )


def _doubles(failure: Failure, _holders: LazyHolders) -> Strays:
    return Strays([operand for operand in failure.operands if operand.dtype in _DOUBLES], gpu.numbered(0))


def _asks_for_doubles(step: Step) -> bool:
    site = source.site_at(step.position) if step.position else None
    return site is not None and bool(_ASKS_FOR_DOUBLES.search(site.text))


def _where_doubles_come_from(evidence: Evidence) -> Cause:
    """The latest step of the stray's history that names float64, or else its first."""
    if not evidence.origin:
        return Cause(
            Code.FLOAT64_ON_MPS, evidence.faulty_place, "this line makes a float64 tensor on the GPU"
        )
    named = next(filter(_asks_for_doubles, reversed(evidence.origin.steps)), None)
    step = named or evidence.origin.root
    text = "float64 is asked for here" if named else "it was made here, from data in float64, as NumPy's is"
    return Cause(Code.FLOAT64_ON_MPS, step.place or evidence.failing_place, text, stack=step.stack)


def _cannot_hold_it(evidence: Evidence) -> str:
    if stray := evidence.stray:
        return f"{headline.stray_name(stray, evidence)} is {stray.dtype}, which MPS does not have"
    return f"{headline.operator_name(evidence.failure) or 'this'} would give float64, which MPS does not have"


HARD_CODED_CUDA = Refusal(
    code=Code.HARD_CODED_CUDA,
    is_confirmed=lambda _failure: gpu.is_apples(),
    find_strays=lambda _failure, _holders: Strays([], gpu.numbered(0)),
    find_cause=_where_cuda_is_named,
    headline=lambda _evidence: "the program asks for CUDA, which a Mac does not have",
    recovery=Recovery.USE_MPS,
)

FLOAT64 = Refusal(
    code=Code.FLOAT64_ON_MPS,
    is_confirmed=wording_is_certain,
    find_strays=_doubles,
    find_cause=_where_doubles_come_from,
    headline=_cannot_hold_it,
    recovery=Recovery.NARROW_DOUBLES,
)
