"""One program, since a profile is that of a whole run. Its comments mark the lines of notes and of costs."""

from pathlib import Path

import pytest
from support.marked_functions import marks_in

PROGRAM = (Path(__file__).with_name("programs") / "profile.py").read_text()
NOTES = ("repeated-upload", "wait-in-loop", "model-on-cpu", "memory-growth")
COLUMNS = ("to_gpu_bytes", "to_cpu_bytes", "between_gpus_bytes", "waits")
COSTS = {
    "up": [4000, 0, 0, 1],
    "across": [0, 0, 4000, 0],
    "down": [0, 40, 0, 0],
    "wait": [0, 0, 0, 1],
    "gradient": [0, 400, 0, 1],
    "wait-in-loop": [0, 0, 0, 60],
}


@pytest.fixture(scope="module")
def report(module_project):
    outcome = module_project.run(PROGRAM, "--gpus", "2", "--profile")
    outcome.assert_clean()
    return outcome.report


def test_notes_are_at_the_marked_lines(report):
    assert {(note["code"], note["place"]["line"]) for note in report["notes"]} == marks_in(PROGRAM, *NOTES)


@pytest.mark.parametrize("mark", COSTS)
def test_the_costs_of_a_line(report, mark):
    ((_, line),) = marks_in(PROGRAM, mark)
    (row,) = (row for row in report["profile"]["lines"] if row["line"] == line)
    assert [row[column] for column in COLUMNS] == COSTS[mark]


def test_memory_over_time(report):
    first, second = report["profile"]["gpus"]
    assert second["peak_bytes"] == 2**25
    assert 100 < len(first["timeline"]) <= 768
    operators = [count for count, _ in first["timeline"]]
    assert operators == sorted(operators)
    assert operators[-1] == report["device_ops"]
