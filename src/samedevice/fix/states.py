"""A point in the search: some repairs, and how the program ran with them."""

import os
from dataclasses import dataclass
from typing import NamedTuple

from samedevice.fix.program import Line, TrialOutcome
from samedevice.fix.workspace import Change, Workspace
from samedevice.model.codes import Code
from samedevice.model.findings import Finding
from samedevice.model.places import Place

_LEAST_SHARE_OF_WORK = 0.5

_OriginalLine = tuple[str, int] | None  # a file, and a line's number before any change


class FindingKey(NamedTuple):
    """What makes a finding the same one in two states, however the edits have shifted its lines."""

    line: _OriginalLine
    column: int | None
    cause: _OriginalLine
    operator: str | None
    strays: tuple[tuple[str, str | None], ...]  # their names: the operator's, and the user's


@dataclass(frozen=True)
class Repair:
    """A change that was made for a finding."""

    finding: Finding
    key: FindingKey
    change: Change
    found_in: "SearchState"

    def failing_lines(self, workspace: Workspace) -> set[Line]:
        """Where the user's line that failed is in `workspace`. An edit may have made several of it.

        The set is empty if no such line is in a file, as in a notebook, or if an edit has removed it.
        """
        places = [place for place in self.finding.stack if place.user and os.path.isfile(place.file)]
        if not places:
            return set()
        path = os.path.realpath(places[-1].file)
        numbers = workspace.lines_made_of(self.found_in.workspace, path, places[-1].line)
        return {Line(path, number) for number in numbers}


@dataclass(frozen=True)
class SearchState:
    """The files after some repairs, and the outcome of running them on GPUs."""

    workspace: Workspace
    outcome: TrialOutcome
    findings: list[Finding]  # those of the outcome that the project does not accept
    repairs: tuple[Repair, ...] = ()

    @property
    def device_ops(self) -> int:
        return self.outcome.report.device_ops

    def key(self, finding: Finding) -> FindingKey:
        """The key of one of this state's findings."""
        place, column = finding.location, None
        if place and place.span:
            column = self.workspace.original_column(place.file, place.span.line, place.span.column)
        strays = tuple((given.name, given.known_as) for given in finding.arguments if given.stray)
        return FindingKey(self._line(place), column, self._line(finding.cause), finding.operator, strays)

    def keys(self) -> set[FindingKey]:
        return set(map(self.key, self.findings))

    def cause(self, finding: Finding) -> tuple[Code, _OriginalLine]:
        """A looser key, which all the findings of one mistake share."""
        return (finding.code, self._line(finding.cause or finding.location))

    def got_further(self, than: "SearchState") -> bool:
        return self.device_ops > than.device_ops

    def does_less(self, than: "SearchState") -> bool:
        """Whether the work has left the GPU, or a limit of ours now ends the run earlier."""
        share = 1 if self.outcome.report.limits else _LEAST_SHARE_OF_WORK
        return not self.findings and self.device_ops < share * than.device_ops

    def _line(self, place: Place | None) -> _OriginalLine:
        return (place.file, self.workspace.original_line(place.file, place.line)) if place else None
