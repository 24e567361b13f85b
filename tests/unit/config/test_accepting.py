"""Ignore comments and the baseline."""

import json
import random

import pytest

from samedevice import SetupError
from samedevice.config.project import Project
from samedevice.model.codes import Code
from samedevice.model.findings import Finding
from samedevice.model.places import Place
from samedevice.model.report import Report

CODE = Code.LEFT_BEHIND_ATTRIBUTE
SOURCE = """\
class First:
    def __init__(self):
        self.ramp = make("a", [1, 2])
        self.ramp = make("a", [1, 2])

class Second:
    async def prepare(self):
        pass

    def __init__(self):
        self.ramp = make("a", [1, 2])
"""


def finding_at(path, line, code=CODE, fails_at=1):
    places = [Place(str(path), number, "__init__") for number in (fails_at, line)]
    return Finding(code, "message", stack=places[:1], cause=places[1])


def ramps(path):
    lines = enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1)
    return [finding_at(path, number) for number, line in lines if "self.ramp" in line]


def update(folder, findings):
    report = Report(findings=findings)
    Project.load(update_baseline=True, start=folder).apply(report)
    assert (report.findings, report.suppressed) == ([], len(findings))
    return json.loads((folder / "samedevice-baseline.json").read_text())


@pytest.fixture
def model(project):
    return project.write("model.py", SOURCE)


@pytest.mark.parametrize(
    ("source", "ignored"),
    [
        (f"use()\nx = make()  # samedevice: ignore[{CODE}]", True),
        (f"use()  # samedevice: ignore[{CODE}]\nx = make()", True),
        (f"use()\nx = make(\n    1,\n)  # noqa  #samedevice:ignore[wrong-gpu, {CODE}] a reason", True),
        ("use()\nx = make()  # samedevice: ignore[wrong-gpu]", False),
        (f"use()\nx = make('# samedevice: ignore[{CODE}]')", False),
        (f"use()\nif make():\n    pass  # samedevice: ignore[{CODE}]", False),
        (f"use()\nx = make()\n# samedevice: ignore[{CODE}]\ny = 1", False),
    ],
)
def test_comments(project, source, ignored):
    finding = finding_at(project.write("model.py", source), 2)
    assert Project.load(start=project.folder).accepts(finding) is ignored


def test_comment_in_a_notebook_cell(tmp_path):
    place = Place("Cell [2]", 7, "forward", source=f"        return f(x,  # samedevice: ignore[{CODE}]")
    assert Project.load(start=tmp_path).accepts(Finding(CODE, "message", [place]))


@pytest.mark.parametrize("comment", ["ignore[left-behind-atribute]", "ignore"])
def test_mistaken_comment_is_pointed_out(project, comment):
    finding = finding_at(project.write("model.py", f"x = make()  # samedevice: {comment}"), 1)
    (unaccepted,) = Project.load(start=project.folder).unaccepted([finding])
    (remark,) = unaccepted.remarks
    assert finding.remarks == []
    assert CODE in remark.text


def test_settings_ignore_codes_and_files(project, model):
    project.write("pyproject.toml", "[tool.samedevice]\nignore = ['wrong-gpu']\nexclude = ['old/']")
    findings = [finding_at(model, 3, Code.WRONG_GPU), finding_at(project.write("old/a.py", SOURCE), 3)]
    report = Report(findings=[*findings, finding_at(model, 3)])
    Project.load(start=project.folder).apply(report)
    assert (report.findings, report.suppressed) == ([finding_at(model, 3)], 2)


@pytest.mark.parametrize("seed", range(20))
def test_baseline_accepts_exactly_its_findings_after_harmless_edits(project, model, tmp_path_factory, seed):
    chance = random.Random(seed)
    known = [chance.random() < 0.5 for _ in ramps(model)]
    update(project.folder, [finding for finding, keep in zip(ramps(model), known, strict=True) if keep])

    lines = []
    for line in SOURCE.splitlines():
        lines += chance.choices(["", "# a comment"], k=chance.randrange(3))
        spelled = chance.choice(["make( 'a',[1,2] )  # why", 'make(\n"a",\n[1, 2,],\n)'])
        lines.append(line.replace('make("a", [1, 2])', spelled))
    model.write_text("import os\n" + "\n".join(lines))
    moved = tmp_path_factory.mktemp("moved")
    for path in project.folder.iterdir():
        text = path.read_text().replace("\n", chance.choice(["\n", "\r\n"]))
        (moved / path.name).write_bytes(text.encode(chance.choice(["utf-8", "utf-8-sig"])))

    choices = Project.load(start=moved)
    assert [choices.accepts(finding) for finding in ramps(moved / "model.py")] == known


def test_baseline_follows_a_notebooks_cell_as_it_moves(project):
    def in_cell(name, number):
        place = Place(f"{project.write(name, '{}')}, cell {number}", number, "<module>", source="x = make()")
        return Finding(CODE, "message", [place])

    update(project.folder, [in_cell("work.ipynb", 2)])
    update(project.folder, [])
    choices = Project.load(start=project.folder)
    assert choices.accepts(in_cell("work.ipynb", 5))
    assert not choices.accepts(in_cell("other.ipynb", 2))


def test_another_code_or_a_changed_statement_is_new(project, model):
    update(project.folder, ramps(model))
    choices = Project.load(start=project.folder)
    assert not choices.accepts(finding_at(model, 3, Code.WRONG_GPU))
    model.write_text(SOURCE.replace('"a"', '"b"'))
    assert not any(map(choices.accepts, ramps(model)))


def test_update_keeps_what_it_did_not_see_until_the_statement_goes(project, model):
    update(project.folder, ramps(model)[:1])
    assert len(update(project.folder, ramps(model)[2:])["findings"]) == 2
    model.write_text(SOURCE[SOURCE.index("class Second") :])
    entry = {"file": "model.py", "scope": "Second.__init__", "statement": 'self.ramp = make("a", [1, 2])'}
    assert update(project.folder, []) == {"format": 1, "findings": [{**entry, "occurrence": 1, "code": CODE}]}


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("  ]", "<<<<<<< HEAD\n  ]", 7, "Expecting"),
        ('"format": 1', '"format": 2', 1, "upgrade samedevice"),
        ('"findings"', '"results"', 1, "expected"),
        ('"occurrence": 2', '"occurrence": "2"', 5, "whole number"),
        ('"scope": "Second', '"scpe": "Second', 6, "did you mean `scope`?"),
        (CODE, "left-behind", 4, f"did you mean `{CODE}`?"),
    ],
)
def test_damaged_baseline_is_named_and_never_overwritten(project, model, old, new, line, cause):
    update(project.folder, ramps(model))
    path = project.folder / "samedevice-baseline.json"
    path.write_text(damaged := path.read_text().replace(old, new))
    with pytest.raises(SetupError, match=rf"baseline\.json:{line}: ") as refusal:
        update(project.folder, ramps(model))
    assert cause in str(refusal.value)
    assert path.read_text() == damaged
