"""What the search needs of the program that it repairs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from samedevice.model.report import Report


@dataclass(frozen=True)
class TrialOutcome:
    """How one run of the program went."""

    report: Report
    # The failures that no finding explains: names of tests, or else how the program ended.
    other_failures: frozenset[str] = frozenset()
    crashed: bool = False  # it is the program as a whole that failed so, not some of its tests
    output: str = ""  # the end of it


class Program(Protocol):
    """The user's program, which can be run as if its files had been edited.

    `contents` has the new bytes of each edited file, by its real path.
    """

    runs: int  # so far, of either kind

    def on_gpus(self, contents: Mapping[str, bytes], *, keep_going: bool = False) -> TrialOutcome:
        """Run it as `samedevice run` would."""

    def without_gpu(self, contents: Mapping[str, bytes]) -> TrialOutcome:
        """Run it as a machine with no GPU would."""
