"""Recording each distinct mistake once, and counting the failures that it causes."""

import ctypes
import dataclasses
from typing import NamedTuple

from samedevice.model.codes import Code
from samedevice.model.findings import Finding
from samedevice.model.report import Note
from samedevice.pytorch.diagnose import refusals
from samedevice.pytorch.diagnose.finding import Diagnosis
from samedevice.runtime.journal import journal


class _Key(NamedTuple):
    """Failures that share a key come from one mistake."""

    what_is_shared: str
    value: object


_counts: dict[_Key, ctypes.c_uint64] = {}
journal.on_fresh_start.add(_counts.clear)


class Tally:
    """A finding, recorded when it first counts. It keeps no tensor and no frame."""

    def __init__(self, diagnosis: Diagnosis) -> None:
        self._unrecorded: Finding | None = diagnosis.finding
        self._keys = _keys_of(diagnosis)
        self._count = ctypes.c_uint64()

    def add(self) -> None:
        if self._unrecorded:
            self._count, self._unrecorded = self._record(self._unrecorded), None
        self._count.value += 1

    def _record(self, finding: Finding) -> ctypes.c_uint64:
        """The count of the finding that stands for this one, which is recorded if there is none yet."""
        neighbours = _neighbours_key(finding)
        count = next((_counts[key] for key in self._keys if key in _counts), None)
        if count is None and neighbours in _counts:
            count = _counts[neighbours]
            message = f"on the same line, and for the same reason: {finding.message}"
            journal.record_note(Note(finding.code, message, finding.cause))
        if count is None:
            count = journal.record_finding(dataclasses.replace(finding, count=0))
        _counts.update(dict.fromkeys([*self._keys, neighbours], count))
        return count


def _keys_of(diagnosis: Diagnosis) -> list[_Key]:
    finding, evidence, cause = diagnosis
    keys = [_Key("code and cause", finding.identity)]
    if not evidence or not cause:
        return keys
    if finding.cause and refusals.of(evidence.failure.code).code is Code.DEVICE_MISMATCH:
        keys.append(_Key("line of the cause", (finding.cause.file, finding.cause.line)))
    # What is computed from a stray on the CPU strays too, for no new reason.
    for stray in evidence.strays.operands:
        if stray.origin and not stray.on_gpu:
            handoff = stray.origin.handoff
            keys.append(_Key("origin", (stray.origin.root.site, handoff.site if handoff else None)))
    if cause.group:
        keys.append(_Key("repair", (cause.code, cause.group)))
    return keys


def _neighbours_key(finding: Finding) -> _Key:
    """A key for strays that one function made and one line uses, as `(x - self.mean) / self.std` does."""
    failing_lines = tuple((place.file, place.line) for place in finding.stack if place.user)
    maker = (finding.cause.file, finding.cause.function) if finding.cause else None
    return _Key("code, failing line and maker", (finding.code, failing_lines, maker))
