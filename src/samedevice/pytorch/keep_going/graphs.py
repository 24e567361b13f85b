"""Carrying on past what a CUDA graph forbids. The virtual GPU has the values all the same."""

import sys

from samedevice.model.codes import Code
from samedevice.pytorch import engine_errors, messages
from samedevice.pytorch.diagnose import entry, recognition
from samedevice.pytorch.diagnose.finding import Diagnosis
from samedevice.pytorch.keep_going.tally import Tally
from samedevice.pytorch.tracking import watched_calls
from samedevice.runtime import internal_errors, stacks


def install() -> None:
    engine_errors.waivers.insert(0, _waive)


def _waive(refusal: Exception) -> bool:
    reading = messages.read(str(refusal))
    if not reading or reading.code not in (Code.GRAPH_CAPTURE, Code.OVERWRITTEN_GRAPH_OUTPUT):
        return False
    if any(watched_calls.handles_failure(frame.f_code) for frame in stacks.outwards(sys._getframe())):
        return True  # it is a copy of ours, which puts another mistake right
    with internal_errors.contained(f"examine a {type(refusal).__name__}"):
        frames = recognition.frames_unless_expected(refusal, sys._getframe())
        if frames and (finding := entry.describe_refusal(refusal, frames)):
            Tally(Diagnosis(finding)).add()
            return True
    return False
