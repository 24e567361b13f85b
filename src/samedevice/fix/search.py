"""Trying changes until the program passes, and keeping only those that a run has proved."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from samedevice.fix import remedies
from samedevice.fix.workspace import Change, Workspace
from samedevice.model.findings import Finding
from samedevice.model.places import Place
from samedevice.runner.trials import Outcome, Program

_CANDIDATES_PER_FINDING = 8
_FOLLOW_UPS = 3  # how many further changes one change may need

_Key = tuple[object, ...]


@dataclass(frozen=True)
class Repair:
    finding: Finding
    key: _Key
    description: str


@dataclass(frozen=True)
class State:
    workspace: Workspace
    outcome: Outcome
    findings: list[Finding]  # those of the outcome that the project does not ignore
    repairs: tuple[Repair, ...] = ()

    def line(self, place: Place | None) -> tuple[str, int] | None:
        return (place.file, self.workspace.original_line(place.file, place.line)) if place else None

    def cause(self, finding: Finding) -> tuple[object, ...]:
        return (finding.code, self.line(finding.cause or finding.location))

    def got_further(self, than: "State") -> bool:
        return self.outcome.report.device_ops > than.outcome.report.device_ops

    def does_less(self, than: "State") -> bool:
        """Whether the work has left the GPU, or a limit of ours now ends the run earlier."""
        share = 1 if self.outcome.report.limits else 0.5
        return not self.findings and self.outcome.report.device_ops < share * than.outcome.report.device_ops

    def key(self, finding: Finding) -> _Key:
        """The same for a finding in any state, however its lines have shifted."""
        strays = tuple((each.name, each.known_as) for each in finding.arguments if each.stray)
        place = finding.location
        span = place.span if place else None
        column = (
            self.workspace.original_column(place.file, span.line, span.column) if place and span else None
        )
        return (self.line(place), column, self.line(finding.cause), finding.operator, strays)


class Search:
    def __init__(
        self, program: Program, ignores: Callable[[Finding], bool], tell: Callable[[str], None], max_runs: int
    ) -> None:
        self._program, self._ignores, self._tell, self._max_runs = program, ignores, tell, max_runs
        self._spoiled = False  # a change removed its finding, and then the program failed in another way
        self._outcomes: dict[object, Outcome] = {}
        self.start = self._state(Workspace(), ())

    @property
    def exhausted(self) -> bool:
        return self._program.runs >= self._max_runs

    def run(self) -> State:
        return self._solve(self.start, frozenset())

    def _solve(self, state: State, abandoned: frozenset[_Key]) -> State:
        finding = next((each for each in state.findings if state.key(each) not in abandoned), None)
        if finding is None:
            return state
        best = None
        for after in self._remove(state, finding, _FOLLOW_UPS):
            if not self._still_runs_without_gpu(after):
                self._tell("    rejected: the program no longer runs without a GPU")
                continue
            self._tell("    kept")
            self._spoiled = False
            end = self._solve(after, abandoned)
            best = end if best is None or not end.findings else best
            # An early change can show its harm only once the later bugs are out of the way.
            if not end.findings or not self._spoiled:
                break
        return best or self._solve(state, abandoned | {state.key(finding)})

    def _remove(self, state: State, finding: Finding, follow_ups: int) -> Iterator[State]:
        """The states in which `finding` is gone, and nothing has gone wrong in its place."""
        doubtful = []
        for change, after in self._tried(state, finding):
            if any(each.key in map(after.key, after.findings) for each in after.repairs):
                self._tell("    rejected: this finding, or an earlier one, is still there")
            elif failures := self._new_failures(after):
                self._spoiled = True
                self._tell(f"    rejected: the program then fails ({min(failures)})")
            elif after.does_less(state):
                self._tell("    rejected: the program then does less on the GPU")
            elif not self._caused(state, after):
                yield after
            elif change.needs_follow_up:
                yield from self._follow_up(state, after, follow_ups)
            else:
                self._tell("    set aside: it leads to another finding")
                doubtful.append(after)
        for after in sorted(doubtful, key=lambda each: -each.outcome.report.device_ops)[:2]:
            yield from self._follow_up(state, after, follow_ups)

    def _follow_up(self, before: State, state: State, allowance: int) -> Iterator[State]:
        """Remove the findings that a change has caused, so that the changes stand or fall together."""
        caused = self._caused(before, state)
        if not caused:
            yield state
        elif allowance:
            for after in self._remove(state, caused[0], allowance - 1):
                yield from self._follow_up(before, after, allowance - 1)

    def _tried(self, state: State, finding: Finding) -> Iterator[tuple[Change, State]]:
        candidates = remedies.candidates(finding, state.workspace)
        for _, (change, workspace) in zip(range(_CANDIDATES_PER_FINDING), candidates, strict=False):
            if self.exhausted:
                return
            self._tell(f"  trying for {finding.code}: {change.description}")
            repair = Repair(finding, state.key(finding), change.description)
            yield change, self._state(workspace, (*state.repairs, repair))

    def _state(self, workspace: Workspace, repairs: tuple[Repair, ...]) -> State:
        contents = workspace.contents()
        key = tuple(contents.items())
        if key not in self._outcomes:
            self._outcomes[key] = self._program.on_gpus(contents)
        outcome = self._outcomes[key]
        return State(
            workspace, outcome, [f for f in outcome.report.findings if not self._ignores(f)], repairs
        )

    def _caused(self, before: State, after: State) -> list[Finding]:
        """The findings that the changes brought about, not those that they only let the program reach."""
        known = set(map(before.key, before.findings))
        new = [each for each in after.findings if after.key(each) not in known]
        return [each for each in new if not self._was_there_all_along(each, before, after)]

    def _was_there_all_along(self, finding: Finding, before: State, after: State) -> bool:
        survey = self._survey.report
        if after.cause(finding) in {self.start.cause(each) for each in survey.findings}:
            return after.cause(finding) not in map(before.cause, before.findings) or after.got_further(before)
        # A survey that stopped early cannot tell, so take what lies further on and was not written by us.
        is_ours = finding.cause is not None and after.workspace.wrote(finding.cause.file, finding.cause.line)
        return survey.program_exit != 0 and after.got_further(before) and not is_ours

    @functools.cached_property
    def _survey(self) -> Outcome:
        """The unchanged program, kept going past its findings."""
        return self._program.on_gpus({}, keep_going=True)

    @functools.cached_property
    def _plain(self) -> Outcome:
        return self._program.without_gpu({})

    def _new_failures(self, state: State) -> frozenset[str]:
        failures = state.outcome.other_failures - self.start.outcome.other_failures
        if not failures or not (self._plain.crashed or failures <= self._plain.other_failures):
            return failures
        # The unchanged program fails without a GPU too. What it also meets past its findings is its own.
        return failures - self._survey.other_failures

    def _still_runs_without_gpu(self, state: State) -> bool:
        failures = self._program.without_gpu(state.workspace.contents()).other_failures
        return not failures or self._plain.crashed or failures <= self._plain.other_failures
