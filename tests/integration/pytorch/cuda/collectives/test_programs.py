"""Correct programs give the right values, and no finding."""

import json
import re
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs")


def assert_passed(project, outcome, script, ranks):
    expected = dict.fromkeys(re.findall(r"^def (check_\w+)", script.read_text(), re.MULTILINE), "passed")
    outcome.assert_clean()
    for rank in range(ranks):
        assert json.loads((project.folder / f"outcomes-{rank}.json").read_text()) == expected


@pytest.mark.parametrize("name", ["collectives.py", "training.py"])
def test_two_ranks(name, project, torchrun):
    assert_passed(project, torchrun(PROGRAMS / name), PROGRAMS / name, ranks=2)


def test_sharing(project):
    script = PROGRAMS / "sharing.py"
    assert_passed(project, project.reporting("run", "--gpus", 2, script), script, ranks=1)


def test_other_programs_load_none_of_it(project):
    outcome = project.run("""
        import sys, torch
        torch.ones(1, device="cuda")
        print([name for name in sys.modules if name.startswith("samedevice.pytorch.cuda.collectives.")])
    """)
    assert outcome.stdout == "['samedevice.pytorch.cuda.collectives.process_groups']\n"
