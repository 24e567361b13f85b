"""Trying changes until the program passes, and keeping only those that a run has proved."""

import dataclasses
import enum
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

from samedevice.fix.candidates import candidates
from samedevice.fix.lifted_proof import Gaps, loses_tests
from samedevice.fix.program import Line, Program, TrialOutcome
from samedevice.fix.states import FindingKey, Repair, SearchState
from samedevice.fix.workspace import Change, Splice, Workspace
from samedevice.model.findings import Finding, Remark

_CANDIDATES_PER_FINDING = 8
_FOLLOW_UPS = 3  # how many further changes one change may need
_SET_ASIDE_TAKEN_UP = 2  # how many of the changes that were set aside get such further changes


class _Ruling(enum.Enum):
    """What is decided about a change, as the user is told it."""

    KEPT = "kept"
    SET_ASIDE = "set aside: it leads to another finding"
    STILL_THERE = "rejected: this finding, or an earlier one, is still there"
    FAILS_OTHERWISE = "rejected: the program then fails"
    DOES_LESS = "rejected: the program then does less on the GPU"
    NOT_REACHED = "rejected: the program no longer reaches the line that failed"
    NOT_LIFTED = "rejected: lifting then checks less"
    NEEDS_GPU = "rejected: the program no longer runs without a GPU"


class Search:
    """A depth-first search for changes that remove every finding. Making one runs the unchanged program.

    `unaccepted` picks the findings that are to be repaired, and `tell` shows a line of progress.
    """

    def __init__(
        self,
        program: Program,
        unaccepted: Callable[[list[Finding]], list[Finding]],
        tell: Callable[[str], None],
        max_runs: int,
    ) -> None:
        self._program, self._unaccepted, self._tell, self._max_runs = program, unaccepted, tell, max_runs
        self._outcomes: dict[object, TrialOutcome] = {}  # by the edited files and the watched lines
        self._rulings: list[_Ruling] = []
        self.crashes: list[Remark] = []  # of remedies
        self.start = self._run_on_gpus(Workspace(), ())
        self.best_so_far = self.start  # the state with the most repairs that were proved

    @property
    def exhausted(self) -> bool:
        """Whether the program has been run as often as it may be."""
        return self._program.runs >= self._max_runs

    def run(self) -> SearchState:
        """The state with the repairs that were proved. Its findings are those that remain."""
        return self._without_needless_edits(self._solve(self.start, abandoned=frozenset()))

    def _without_needless_edits(self, state: SearchState) -> SearchState:
        """Undo each change, and each part of one, that the proof does not need.

        A later change may have made an earlier one needless. The last as a whole is known to be needed.
        """
        repairs = state.repairs
        for repair in repairs:
            whole = None if repair is repairs[-1] else self._undo(state, repair, repair.change.splices)
            if whole:
                others = tuple(other for other in whole.repairs if other is not repair)
                state = dataclasses.replace(whole, repairs=others)
            for part in () if whole else repair.change.parts:
                state = self._undo(state, repair, part) or state
            self.best_so_far = state
        return state

    def _undo(self, state: SearchState, repair: Repair, splices: Sequence[Splice]) -> SearchState | None:
        """The state without these splices, if the program does as well there."""
        workspace = None if self.exhausted else state.workspace.without(repair.change, splices)
        if workspace is None:
            return None
        after = self._run_on_gpus(workspace, state.repairs)
        is_as_good = (
            after.keys() <= state.keys()
            and after.outcome.other_failures <= state.outcome.other_failures
            and not self._checks_less_when_lifted(after)
            and not after.does_less(state)
            and all(self._is_put_to_the_test(kept, after) for kept in after.repairs)
            and self._still_runs_without_gpu(after)
        )
        if is_as_good:
            extent = "" if splices is repair.change.splices else "part of "
            self._tell(f"  dropped as needless: {extent}{repair.change.description}")
        return after if is_as_good else None

    def _solve(self, state: SearchState, abandoned: frozenset[FindingKey]) -> SearchState:
        """Repair the first finding that has not been given up on, and then the rest."""
        finding = next((finding for finding in state.findings if state.key(finding) not in abandoned), None)
        if finding is None:
            return state
        first_end = None
        for repaired in self._states_without(finding, state, _FOLLOW_UPS):
            if not all(self._is_put_to_the_test(repair, repaired) for repair in repaired.repairs):
                self._rule(_Ruling.NOT_REACHED)
                continue
            if not self._still_runs_without_gpu(repaired):
                self._rule(_Ruling.NEEDS_GPU)
                continue
            self.best_so_far = max(repaired, self.best_so_far, key=lambda proved: len(proved.repairs))
            self._rule(_Ruling.KEPT)
            end = self._solve(repaired, abandoned)
            if not end.findings:
                return end
            first_end = first_end or end
            if not self._may_have_done_harm():
                break
        return first_end or self._solve(state, abandoned | {state.key(finding)})

    def _may_have_done_harm(self) -> bool:
        """Whether, since a change was last kept, another removed its finding only for the program to fail.

        An early change can show its harm only once the later bugs are out of the way. It is then worth
        going back to try the next one in its place.
        """
        since_kept = itertools.takewhile(lambda ruling: ruling is not _Ruling.KEPT, reversed(self._rulings))
        return _Ruling.FAILS_OTHERWISE in since_kept

    def _states_without(self, finding: Finding, state: SearchState, follow_ups: int) -> Iterator[SearchState]:
        """The states in which `finding` is gone, and nothing has gone wrong in its place."""
        set_aside = []
        for change, after in self._try_candidates(finding, state):
            if not after.keys().isdisjoint(repair.key for repair in after.repairs):
                self._rule(_Ruling.STILL_THERE)
            elif failures := self._new_failures(after):
                self._rule(_Ruling.FAILS_OTHERWISE, min(failures))
            elif self._checks_less_when_lifted(after):
                self._rule(_Ruling.NOT_LIFTED)
            elif after.does_less(state):
                self._rule(_Ruling.DOES_LESS)
            elif not self._findings_caused(state, after):
                yield after
            elif change.needs_follow_up:
                yield from self._follow_up(state, after, follow_ups)
            else:
                self._rule(_Ruling.SET_ASIDE)
                set_aside.append(after)
        furthest_first = sorted(set_aside, key=lambda after: -after.device_ops)
        for after in furthest_first[:_SET_ASIDE_TAKEN_UP]:
            yield from self._follow_up(state, after, follow_ups)

    def _follow_up(self, before: SearchState, state: SearchState, allowance: int) -> Iterator[SearchState]:
        """Remove the findings that a change has caused, so that the changes stand or fall together."""
        caused = self._findings_caused(before, state)
        if not caused:
            yield state
        elif allowance:
            for after in self._states_without(caused[0], state, allowance - 1):
                yield from self._follow_up(before, after, allowance - 1)

    def _try_candidates(self, finding: Finding, state: SearchState) -> Iterator[tuple[Change, SearchState]]:
        """Run the program with each of the likeliest changes, one at a time as they are asked for."""
        proposed = candidates(finding, state.workspace, self.crashes)
        for _, change, workspace in itertools.islice(proposed, _CANDIDATES_PER_FINDING):
            if self.exhausted:
                return
            self._tell(f"  trying for {finding.code}: {change.description}")
            repair = Repair(finding, state.key(finding), change, found_in=state)
            yield change, self._run_on_gpus(workspace, (*state.repairs, repair))

    def _rule(self, ruling: _Ruling, detail: str = "") -> None:
        self._rulings.append(ruling)
        self._tell(f"    {ruling.value} ({detail})" if detail else f"    {ruling.value}")

    def _run_on_gpus(self, workspace: Workspace, repairs: tuple[Repair, ...]) -> SearchState:
        watched = {line for repair in repairs for line in repair.failing_lines(workspace)}
        outcome = self._outcome(workspace, watched)
        return SearchState(workspace, outcome, self._unaccepted(outcome.report.findings), repairs)

    def _outcome(self, workspace: Workspace, watched: set[Line]) -> TrialOutcome:
        contents = workspace.contents()
        key = (tuple(contents.items()), frozenset(watched))
        if key not in self._outcomes:
            self._outcomes[key] = self._program.on_gpus(contents, watched=watched)
        return self._outcomes[key]

    def _is_put_to_the_test(self, repair: Repair, state: SearchState) -> bool:
        """Whether the run got to the line that had failed. If not, the finding's absence proves nothing."""
        lines, before = repair.failing_lines(state.workspace), repair.found_in
        if lines & state.outcome.reached:
            return True
        if lines and not self._fails_unseen(repair):
            return False
        return state.device_ops >= before.device_ops  # the next best evidence

    def _fails_unseen(self, repair: Repair) -> bool:
        """Whether the line fails without being noticed to run, as TorchScript's do. This costs a run."""
        before = repair.found_in
        again = self._outcome(before.workspace, repair.failing_lines(before.workspace))
        return not again.reached and repair.key in map(before.key, again.report.findings)

    def _findings_caused(self, before: SearchState, after: SearchState) -> list[Finding]:
        """The findings that the changes brought about, not those that they only let the program reach."""
        known = before.keys()
        new = [finding for finding in after.findings if after.key(finding) not in known]
        return [finding for finding in new if not self._was_there_all_along(finding, before, after)]

    def _was_there_all_along(self, finding: Finding, before: SearchState, after: SearchState) -> bool:
        survey, cause = self._unchanged_kept_going.report, after.cause(finding)
        if cause in map(self.start.cause, survey.findings):
            return cause not in map(before.cause, before.findings) or after.got_further(before)
        # A survey that stopped early cannot tell, so take what lies further on and was not written by us.
        is_ours = finding.cause is not None and after.workspace.wrote(finding.cause.file, finding.cause.line)
        return survey.program_exit != 0 and after.got_further(before) and not is_ours

    def _new_failures(self, state: SearchState) -> frozenset[str]:
        """The failures other than findings that the changes are to blame for."""
        failures = state.outcome.other_failures - self.start.outcome.other_failures
        if failures and self._unchanged_fails_without_gpu(failures):
            # What it also meets once it is kept going past its findings is the program's own fault.
            return failures - self._unchanged_kept_going.other_failures
        return failures

    def _checks_less_when_lifted(self, state: SearchState) -> bool:
        if loses_tests(self.start, state):
            return True
        excused = Gaps.of(state).lines - Gaps.of(self.start).lines
        if not excused:
            return False
        # A line that lay beyond a finding may have been excused all along.
        kept_going = SearchState(self.start.workspace, self._unchanged_kept_going, [])
        return not excused <= Gaps.of(kept_going).lines

    def _still_runs_without_gpu(self, state: SearchState) -> bool:
        """Whether, with no GPU, the changes break nothing that worked before."""
        failures = self._program.without_gpu(state.workspace.contents()).other_failures
        return not failures or self._unchanged_fails_without_gpu(failures)

    def _unchanged_fails_without_gpu(self, failures: frozenset[str]) -> bool:
        unchanged = self._unchanged_without_gpu
        return unchanged.crashed or failures <= unchanged.other_failures

    # Each of these costs a run, and most searches need neither.

    @functools.cached_property
    def _unchanged_kept_going(self) -> TrialOutcome:
        return self._program.on_gpus({}, keep_going=True)

    @functools.cached_property
    def _unchanged_without_gpu(self) -> TrialOutcome:
        return self._program.without_gpu({})
