"""`SAMEDEVICE_DEBUG`, in programs that need no framework."""

import re

import pytest

# A diagnoser fails while it examines the error that ends the program.
INTERNAL_ERROR = """
    from samedevice.runtime import failures

    def broken_diagnoser(error):
        raise KeyError("ours")

    failures.add_diagnoser(broken_diagnoser)
    raise ValueError("theirs")
"""
DEBUG_LINE = re.compile(r"(?m)^samedevice\[\d+\] (\w+): (.*)$")


def said(topic, output):
    return "\n".join(text for line_topic, text in DEBUG_LINE.findall(output) if line_topic == topic)


@pytest.mark.parametrize("setting", ["", "0"])
def test_when_off_an_internal_error_is_only_a_note(project, setting):
    outcome = project.run(INTERNAL_ERROR, env={"SAMEDEVICE_DEBUG": setting})
    (note,) = outcome.report["notes"]
    assert note["code"] == "diagnosis-failed"
    assert note["message"] == "samedevice failed to examine a ValueError: KeyError('ours')"
    assert not DEBUG_LINE.search(outcome.stderr) and "broken_diagnoser" not in outcome.stderr


def test_it_prints_each_patch_and_the_traceback_of_an_internal_error(project):
    outcome = project.run(INTERNAL_ERROR, "--gpus", "2", env={"SAMEDEVICE_DEBUG": "1"})
    assert (outcome.status, outcome.stdout) == (1, "")
    assert "gpus=2" in said("run", outcome.stderr)
    assert "os._exit (wrapped): it runs no exit handler" in said("patch", outcome.stderr)
    assert re.search(
        r"(?s)examine a ValueError.*in broken_diagnoser.*KeyError", said("error", outcome.stderr)
    )


def test_a_path_gets_the_output_of_every_process_appended(project):
    log = project.write("debug.log", "earlier\n")
    program = "import subprocess, sys; subprocess.run([sys.executable, '-c', ''], env={})"
    outcome = project.run(program, env={"SAMEDEVICE_DEBUG": str(log)})
    assert not DEBUG_LINE.search(outcome.stderr)
    assert log.read_text().startswith("earlier\nsamedevice[")
    assert len(set(re.findall(r"samedevice\[(\d+)\] run: ", log.read_text()))) == 2


def test_a_path_that_cannot_be_written_does_not_disturb_the_program(project):
    outcome = project.run(
        "print('ran')", env={"SAMEDEVICE_DEBUG": str(project.folder / "absent" / "debug.log")}
    )
    assert (outcome.status, outcome.stdout) == (0, "ran\n")


def test_it_does_not_go_through_the_programs_own_stream(project):
    program = (
        "import io, sys; sys.stderr = io.StringIO(); import unittest; print(repr(sys.stderr.getvalue()))"
    )
    outcome = project.run(program, env={"SAMEDEVICE_DEBUG": "1"})
    assert outcome.stdout == "''\n"
    assert "unittest.case._Outcome.testPartExecutor" in said("patch", outcome.stderr)
