"""Why a stray is where it is, and the line to look at."""

from samedevice.model.codes import Code
from samedevice.pytorch import messages
from samedevice.pytorch.diagnose.causes import graphs, mismatch, refusals
from samedevice.pytorch.diagnose.evidence import Cause, Evidence


def explain(evidence: Evidence) -> Cause:
    if evidence.origin and (cause := mismatch.dropped_move(evidence, evidence.origin)):
        return cause
    if evidence.failure.kind != Code.DEVICE_MISMATCH:
        return refusals.explain(evidence)
    return mismatch.explain(evidence, evidence.origin) if evidence.origin else graphs.explain(evidence)
