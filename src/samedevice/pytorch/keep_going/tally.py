"""Recording each distinct cause once, and counting its failures."""

import ctypes
import dataclasses

from samedevice.model.codes import Code
from samedevice.model.findings import Finding
from samedevice.model.report import Note
from samedevice.pytorch.diagnose.evidence import Cause, Evidence
from samedevice.runtime.journal import journal

_counts: dict[object, ctypes.c_uint64] = {}
journal.on_fresh_start.add(_counts.clear)


class Tally:
    """A finding, recorded when it first counts. It keeps no tensor and no frame."""

    def __init__(self, finding: Finding, evidence: Evidence | None, cause: Cause | None) -> None:
        self._finding: Finding | None = finding
        self._count = ctypes.c_uint64()
        strays = evidence.verdict.strays if evidence else []
        self._causes: list[object] = [finding.identity]
        if evidence and evidence.failure.kind == Code.DEVICE_MISMATCH and finding.cause:
            self._causes.append((finding.cause.file, finding.cause.line))
        # What is computed from a stray on the CPU strays too, for no new reason.
        origins = [each.origin for each in strays if each.origin and not each.on_gpu]
        self._causes += [(origin.root.site, origin.handoff and origin.handoff.site) for origin in origins]
        self._causes += [(cause.code, cause.group)] if cause and cause.group else []

    def add(self) -> None:
        if self._finding:
            self._count, self._finding = self._record(self._finding), None
        self._count.value += 1

    def _record(self, finding: Finding) -> ctypes.c_uint64:
        keys = [cause for cause in self._causes]
        count = next((_counts[key] for key in keys if key in _counts), None)
        cause, lines = finding.cause, tuple((each.file, each.line) for each in finding.stack if each.user)
        twins = (finding.code, lines, cause and (cause.file, cause.function))
        if count is None and twins in _counts:  # `(x - self.mean) / self.std` is one mistake
            count = _counts[twins]
            journal.record_note(
                Note(finding.code, f"on the same line, and for the same reason: {finding.message}", cause)
            )
        if count is None:
            count = journal.record_finding(dataclasses.replace(finding, count=0))
        _counts.update(dict.fromkeys([*keys, twins], count))
        return count
