"""A library that we supply, such as flash-attn, has refused a call, and its objection says why."""

import dataclasses

from samedevice.model.codes import Code
from samedevice.model.findings import Remark, RemarkKind, advice
from samedevice.pytorch.diagnose import failing_operands, headline
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.refusals.record import Refusal
from samedevice.pytorch.diagnose.strays import LazyHolders, Strays
from samedevice.pytorch.messages import Reading
from samedevice.pytorch.objections import Ground, Objection

_CODES = {
    Ground.DEVICE: Code.DEVICE_MISMATCH,
    Ground.DTYPE: Code.UNSUPPORTED_DTYPE,
    Ground.OPTIONS: Code.NO_ATTENTION_KERNEL,
    Ground.NONSENSE: Code.NO_ATTENTION_KERNEL,
}
_ADVICE_ON_DTYPE = (
    "Cast the argument, or load the model in half precision. Autocast casts nothing for this library."
)
_ADVICE = "Give the library's kernel what it needs, or use `scaled_dot_product_attention`, which takes more."


def identify(unread: Failure, objection: Objection) -> Failure | None:
    """None for a tensor without data, which no GPU is to blame for."""
    failure = dataclasses.replace(unread, reading=Reading(_CODES[objection.ground]))
    failing_operands.find(failure)
    return None if any(operand.value.is_meta for operand in failure.operands) else failure


def heeding_objections(usual: Refusal) -> Refusal:
    """The record `usual`, which from now on serves for a library's refusals too."""

    def find_strays(failure: Failure, holders: LazyHolders) -> Strays:
        return Strays(failure.operands[:1]) if failure.objection else usual.find_strays(failure, holders)

    def find_cause(evidence: Evidence) -> Cause:
        return _failing_call(evidence) if evidence.failure.objection else usual.find_cause(evidence)

    def own_headline(evidence: Evidence) -> str | None:
        objection = evidence.failure.objection
        return _headline(evidence, objection) if objection else usual.headline(evidence)

    def remarks(failure: Failure) -> list[Remark]:
        if objection := failure.objection:
            return [advice(_ADVICE_ON_DTYPE if objection.ground is Ground.DTYPE else _ADVICE)]
        return usual.remarks(failure)

    return dataclasses.replace(
        usual, find_strays=find_strays, find_cause=find_cause, headline=own_headline, remarks=remarks
    )


def _failing_call(evidence: Evidence) -> Cause:
    cause = Cause(evidence.failure.code, evidence.failing_place, "the library has no kernel for this call")
    made = evidence.origin.made.place if evidence.origin else None
    if made and cause.code is Code.UNSUPPORTED_DTYPE and made != cause.place:
        cause.remarks.append(Remark(RemarkKind.DERIVED, "the argument comes from here", made))
    return cause


def _headline(evidence: Evidence, objection: Objection) -> str:
    function, stray = f"`{evidence.failure.call_name}`", evidence.stray
    reason = objection.gist or objection.message.partition("\n")[0].rstrip(".")
    if objection.ground is Ground.DTYPE and stray:
        name = headline.name_of(stray, evidence) or f"`{stray.name}`"
        return f"{name} is {stray.dtype}, which {function} refuses: {reason}"
    return f"{function} refuses this call: {reason}"
