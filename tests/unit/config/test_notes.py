"""A note is hidden in the ways that a finding is accepted."""

import pytest

from samedevice.config.project import Project
from samedevice.model.codes import Code
from samedevice.model.places import Place
from samedevice.model.report import Note, Report


def remaining_notes(project, notes):
    report = Report(notes=notes)
    Project.load(start=project.folder).apply(report)
    assert report.suppressed == 0  # that counts findings
    return report.notes


@pytest.mark.parametrize("hidden", [code for code in Code if code.is_note], ids=str)
def test_the_setting_hides_any_note(project, hidden):
    project.write("pyproject.toml", f"[tool.samedevice]\nignore = ['{hidden}']")
    notes = [Note(code, "message") for code in Code if code.is_note]
    assert remaining_notes(project, notes) == [note for note in notes if note.code is not hidden]


def test_a_comment_hides_the_note_of_its_line_and_code(project):
    path = project.write("train.py", "loss.item()  # samedevice: ignore[wait-in-loop]\nloss.item()")
    first, second = (Place(str(path), line, "<module>") for line in (1, 2))
    others = [Note(Code.WAIT_IN_LOOP, "message", second), Note(Code.REPEATED_UPLOAD, "message", first)]
    assert remaining_notes(project, [Note(Code.WAIT_IN_LOOP, "message", first), *others]) == others


@pytest.mark.parametrize("command", ["run", "fix"])
def test_the_commands_leave_a_hidden_note_out(project, command):
    project.write("main.py", "pass")
    settings = "[tool.samedevice]\ngpus = 'real'\nmemory = '1GiB'\n"
    for ignored, codes in [("[]", ["real-gpus"]), ("['real-gpus']", [])]:
        project.write("pyproject.toml", f"{settings}ignore = {ignored}")
        assert [note["code"] for note in project.reporting(command, "main.py").report["notes"]] == codes
