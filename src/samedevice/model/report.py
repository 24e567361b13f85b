"""All that a run found out. The fields are those of the JSON report."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from samedevice.model.codes import Code
from samedevice.model.findings import Finding
from samedevice.model.places import Place

REPORT_FORMAT = 1

# What the `profile` section counts for each line.
LINE_COSTS = ("to_gpu_bytes", "to_cpu_bytes", "between_gpus_bytes", "waits")


class ExitStatus(IntEnum):
    OK = 0
    FINDINGS = 1
    USAGE = 2
    CANNOT_SIMULATE = 3
    NO_GPU = 4


@dataclass
class Note:
    """Advice, which is no finding."""

    code: Code
    message: str
    place: Place | None = None


@dataclass
class Limit:
    """Something that the program needed and that cannot be simulated."""

    needed: str
    place: Place | None = None
    test: str | None = None


@dataclass
class CardVerdict:
    """How the program did on one of the cards that were chosen."""

    card: str
    exit_status: int  # that of a run on this card alone
    program_exit: int | None
    device_ops: int
    findings: list[Code]
    is_whole: bool  # False if part of the program could not be simulated


@dataclass
class Report:
    program_exit: int | None = None
    device_ops: int = 0
    findings: list[Finding] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)
    # Optional parts such as `coverage` and `profile`: plain JSON data, one entry for each process.
    sections: dict[str, list[Any]] = field(default_factory=dict)
    suppressed: int = 0
    cards: list[CardVerdict] = field(default_factory=list)
    format: int = REPORT_FORMAT

    @property
    def exit_status(self) -> int:
        if self.findings:
            return ExitStatus.FINDINGS
        if any(limit.test is None for limit in self.limits):  # a test that meets a limit is skipped
            return ExitStatus.CANNOT_SIMULATE
        return self.program_exit or ExitStatus.OK

    def exit_status_given(self, *, require_gpu: bool) -> int:
        """`exit_status`, unless a run that had to touch a GPU would pass without having done so."""
        checked_nothing = require_gpu and not (
            self.device_ops and all(card.device_ops for card in self.cards)
        )
        return self.exit_status or (ExitStatus.NO_GPU if checked_nothing else ExitStatus.OK)
