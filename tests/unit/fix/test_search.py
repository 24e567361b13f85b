"""The search, with the real remedies, on a pretended program whose outcomes follow from its text."""

import dataclasses

import pytest

from samedevice.fix import summary
from samedevice.fix.program import TrialOutcome
from samedevice.fix.remedies import table
from samedevice.fix.search import Search
from samedevice.fix.suggest import suggest
from samedevice.model.codes import Code
from samedevice.model.findings import Argument, Finding
from samedevice.model.places import Place, Span
from samedevice.model.report import Limit, Report

SOURCE = """\
import torch
device = "cuda"
a = torch.ones(2)
b = torch.zeros(2)
use(a)
use(b)
"""
LINES = {"a": (3, 5), "b": (4, 6)}  # where each is made, and where it is used

# The edits that the remedies offer, in their order.
A_MADE, A_MOVED, A_AT_USE = "torch.ones(2, device=device)", "torch.ones(2).to(device)", "use(a.to(device))"
B_MADE = "torch.zeros(2, device=device)"


class FakeProgram:
    """`behave(text)` gives the outcome of a run on GPUs, and `behave_plainly(text)` that of one without."""

    def __init__(self, path):
        self.path, self.runs = path, 0
        self.behave = self.behave_plainly = lambda text: passes()
        self.reaches = lambda text, line: True
        self.kept_going = passes()

    def on_gpus(self, contents, *, keep_going=False, watched=()):
        self.runs += 1
        text = self.text(contents)
        reached = frozenset(
            line for line in watched if self.reaches(text, text.splitlines()[line.number - 1])
        )
        return self.kept_going if keep_going else dataclasses.replace(self.behave(text), reached=reached)

    def without_gpu(self, contents):
        self.runs += 1
        return self.behave_plainly(self.text(contents))

    def text(self, contents):
        return contents.get(str(self.path), SOURCE.encode()).decode()

    def stray(self, name, text=SOURCE):
        """The finding for `a` or `b`, in a version of the file."""
        made, used = (self._place(text, line) for line in LINES[name])
        argument = Argument("input", "cpu", stray=True, span=Span(used.line, 4, used.line, 5))
        return Finding(Code.FACTORY_WITHOUT_DEVICE, name, [used], cause=made, arguments=[argument])

    def _place(self, text, line):
        source = text.splitlines()[line - 1]
        start = 4 if " = " in source else 0
        return Place(
            str(self.path), line, "<module>", span=Span(line, start, line, len(source)), source=source
        )

    def finds(self, name, text=SOURCE, device_ops=10):
        return TrialOutcome(Report(1, device_ops, [self.stray(name, text)]))

    def search(self, max_runs=40, unaccepted=list):
        """Run a search, and keep its end's text, its report and its rulings."""
        told = []
        search = Search(self, unaccepted, told.append, max_runs)
        end = search.run()
        self.repaired, self.report = self.text(end.workspace.contents()), summary.report(search, end)
        self.rulings = [line.strip() for line in told if "trying" not in line]


def passes(device_ops=100, limits=()):
    return TrialOutcome(Report(0, device_ops, limits=list(limits)))


def fails():
    return TrialOutcome(Report(1, 100), frozenset({"ValueError"}), crashed=True)


def is_repaired(name, text):
    return any("device" in text.splitlines()[line - 1] for line in LINES[name])


@pytest.fixture
def program(tmp_path):
    path = (tmp_path / "main.py").resolve()
    path.write_text(SOURCE)
    return FakeProgram(path)


def with_one_bug(program, outcomes=()):
    """`a` is a stray until it is edited. An edit among `outcomes` gives its outcome, and any other passes."""

    def behave(text):
        if text == SOURCE:
            return program.finds("a")
        return next((outcome for edit, outcome in dict(outcomes).items() if edit in text), passes())

    program.behave = behave


def test_a_change_that_works_is_kept_after_three_runs(program):
    with_one_bug(program)
    program.search()
    assert (program.rulings, program.runs) == (["kept"], 3)
    assert program.repaired == SOURCE.replace("torch.ones(2)", A_MADE)
    assert program.path.read_text() == SOURCE


def test_a_proved_edit_is_a_note_and_no_suggestion(program):
    with_one_bug(program)
    program.search()
    assert program.report.findings == []
    assert [(note.code, note.place.line) for note in program.report.notes] == [(Code.REPAIRED, 3)]


@pytest.mark.parametrize(
    ("outcome", "ruling"),
    [
        (fails(), "rejected: the program then fails (ValueError)"),
        (passes(device_ops=4), "rejected: the program then does less on the GPU"),
        (passes(9, [Limit("CUDA graphs")]), "rejected: the program then does less on the GPU"),
    ],
)
def test_a_harmful_change_gives_way_to_the_next(program, outcome, ruling):
    with_one_bug(program, {A_MADE: outcome})
    program.search()
    assert program.rulings == [ruling, "kept"]
    assert A_MOVED in program.repaired


def test_a_change_is_not_proved_by_a_run_that_avoids_the_failing_line(program):
    with_one_bug(program)
    program.reaches = lambda text, line: A_MADE not in text or line != "use(a)"
    program.search()
    assert program.rulings == ["rejected: the program no longer reaches the line that failed", "kept"]
    assert A_MOVED in program.repaired


def test_a_program_that_fails_only_once_proves_no_change(program):
    program.behave = lambda text: program.finds("a") if program.runs == 1 else passes()
    program.reaches = lambda text, line: False
    program.search()
    assert "kept" not in program.rulings
    assert program.repaired == SOURCE


@pytest.mark.parametrize(("device_ops", "is_kept"), [(10, True), (9, False)])
def test_where_a_line_cannot_be_watched_the_run_must_get_as_far(program, device_ops, is_kept):
    with_one_bug(program, {A_MADE: passes(device_ops)})
    program.reaches = lambda text, line: False
    program.search()
    assert (A_MADE in program.repaired) == is_kept


def test_half_the_work_is_enough(program):
    with_one_bug(program, {A_MADE: passes(device_ops=5)})
    program.search()
    assert program.rulings == ["kept"]


def test_a_change_must_keep_the_program_running_without_a_gpu(program):
    with_one_bug(program)
    program.behave_plainly = lambda text: fails() if A_MADE in text else passes()
    program.search()
    assert program.rulings == ["rejected: the program no longer runs without a GPU", "kept"]


def test_a_program_that_always_needed_a_gpu_may_still_need_one(program):
    with_one_bug(program)
    program.behave_plainly = lambda text: fails()
    program.search()
    assert program.rulings == ["kept"]


def test_a_change_that_leads_to_another_finding_is_set_aside(program):
    with_one_bug(program, {A_MADE: program.finds("b")})
    program.search()
    assert program.rulings == ["set aside: it leads to another finding", "kept"]
    assert A_MOVED in program.repaired


def test_what_was_set_aside_is_followed_up_when_nothing_else_works(program):
    def behave(text):
        if A_MADE not in text:
            return program.finds("a") if text == SOURCE else fails()
        return passes() if is_repaired("b", text) else program.finds("b", text)

    program.behave = behave
    program.search()
    assert program.rulings[0].startswith("set aside")
    assert program.rulings.count("kept") == 1  # the two changes stand together
    assert program.repaired == SOURCE.replace("torch.ones(2)", A_MADE).replace("torch.zeros(2)", B_MADE)


def with_two_bugs(program, at_the_end):
    def behave(text):
        if not is_repaired("a", text):
            return program.finds("a", text)
        return at_the_end(text) if is_repaired("b", text) else program.finds("b", text, device_ops=20)

    program.behave = behave
    program.kept_going = TrialOutcome(Report(0, 100, [program.stray("a"), program.stray("b")]))


def test_a_finding_that_was_there_all_along_is_not_laid_to_the_change(program):
    with_two_bugs(program, lambda text: passes())
    program.search()
    assert program.rulings == ["kept", "kept"]


def test_an_early_change_is_taken_back_when_its_harm_shows_later(program):
    with_two_bugs(program, lambda text: fails() if A_MADE in text else passes())
    program.search()
    assert program.repaired == SOURCE.replace("torch.ones(2)", A_MOVED).replace("torch.zeros(2)", B_MADE)


def test_a_later_change_must_not_avoid_an_earlier_failing_line(program):
    with_two_bugs(program, lambda text: passes())
    program.reaches = lambda text, line: B_MADE not in text or line != "use(a)"
    program.search()
    assert program.rulings == ["kept", "rejected: the program no longer reaches the line that failed", "kept"]


def test_an_early_change_stays_when_a_later_finding_merely_has_no_repair(program):
    with_two_bugs(program, lambda text: program.finds("b", text, device_ops=20))
    program.search()
    assert program.rulings.count("kept") == 1
    assert program.repaired == SOURCE.replace("torch.ones(2)", A_MADE)
    (finding,) = program.report.findings
    assert finding.remarks[-1].text == "not repaired: no edit that was tried helped"


def test_no_new_change_is_tried_after_the_last_run(program):
    program.behave = lambda text: program.finds("a", text)
    program.search(max_runs=2)
    assert program.rulings == ["rejected: this finding, or an earlier one, is still there"]
    assert "--max-runs" in program.report.findings[0].remarks[-1].text


def test_an_accepted_finding_is_not_repaired(program):
    with_one_bug(program)
    program.search(unaccepted=lambda findings: [])
    assert (program.runs, program.report.findings, program.report.suppressed) == (1, [], 1)


@pytest.fixture
def broken_remedy(monkeypatch):
    """A remedy that crashes is tried before the real ones. Gives the words that must tell of it."""

    def explode(bug):
        raise IndexError("on purpose")

    monkeypatch.setitem(table.FIRST_FOR_STRAYS, Code.FACTORY_WITHOUT_DEVICE, [explode])
    return "samedevice failed to work out the remedy `explode`: IndexError('on purpose')"


def test_a_crashing_remedy_costs_the_search_nothing_and_leaves_a_note(program, broken_remedy):
    with_one_bug(program, {A_MADE: fails(), A_MOVED: fails()})
    program.search()
    assert A_AT_USE in program.repaired
    assert (program.report.notes[0].code, program.report.notes[0].message) == (
        Code.DIAGNOSIS_FAILED,
        broken_remedy,
    )


def test_a_crashing_remedy_costs_no_suggestion_and_leaves_one_remark(program, broken_remedy):
    finding = program.stray("a")
    assert suggest(finding) == suggest(finding)
    assert A_MADE in suggest(finding).edits[0].after
    assert [remark.text for remark in finding.remarks] == [broken_remedy]


def test_an_edit_that_a_later_one_makes_needless_is_dropped(program):
    """Editing `a` only brings `b` to light, and editing `b` mends both."""

    def behave(text):
        if is_repaired("b", text):
            return passes()
        return program.finds("b", text, device_ops=20) if is_repaired("a", text) else program.finds("a")

    program.behave = behave
    program.search()
    assert program.repaired == SOURCE.replace("torch.zeros(2)", B_MADE)
    assert program.rulings[-1] == "dropped as needless: make the tensor on `device`"
    assert [note.place.line for note in program.report.notes] == [4]
