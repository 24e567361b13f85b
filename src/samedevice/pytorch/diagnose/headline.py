"""The pieces of a finding's one sentence."""

from samedevice.pytorch.diagnose import expressions
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.operands import Operand

_LONGEST_EXPRESSION = 48


def about_stray(evidence: Evidence) -> str | None:
    """Say where the stray is, and where another operand is or the stray should be."""
    anchor, wanted = evidence.strays.anchor, evidence.strays.wanted
    if anchor and (other := name_of(anchor, evidence)):
        return stray_is_on(evidence, f", but {other} is on {anchor.device.in_words}")
    return stray_is_on(evidence, f", but is needed on {wanted.in_words}") if wanted else None


def stray_is_on(evidence: Evidence, ending: str) -> str | None:
    """The sentence "`x` is on the CPU", with that ending."""
    stray = evidence.stray
    return f"{stray_name(stray, evidence)} is on {stray.device.in_words}{ending}" if stray else None


def stray_name(stray: Operand, evidence: Evidence) -> str:
    noun = "the generator" if stray.is_generator else "a tensor"
    return name_of(stray, evidence) or f"{noun} given to {operator_name(evidence.failure) or 'an operator'}"


def operator_name(failure: Failure) -> str | None:
    """The name of what was called, in backticks."""
    if not failure.call:
        return None
    name = operands.operator_name(failure.call) or failure.call.name
    return f"`{name.removeprefix('aten::')}`"


def name_of(operand: Operand, evidence: Evidence) -> str | None:
    """The operand's own expression, or its holder's name for it, or an expression that leads to it."""
    found = expressions.source_of(operand, evidence.failure)
    text = " ".join(found.site.text.split()) if found else ""
    if len(text) > _LONGEST_EXPRESSION:
        text = ""
    if not (found and text and found.is_exact) and (holding := evidence.holders.of(operand.value)):
        text = holding.name
    return f"`{text}`" if text else None
