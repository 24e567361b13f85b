"""Why a stray is where it is, and the line to look at."""

from samedevice.findings import wordings
from samedevice.pytorch.diagnose.causes import mismatch, refusals, unseen
from samedevice.pytorch.diagnose.causes.evidence import Cause, Evidence


def explain(evidence: Evidence) -> Cause:
    if evidence.origin and (cause := mismatch.dropped_move(evidence, evidence.origin)):
        return cause
    if evidence.failure.kind != wordings.MISMATCH:
        return refusals.explain(evidence)
    return mismatch.explain(evidence, evidence.origin) if evidence.origin else unseen.explain(evidence)
