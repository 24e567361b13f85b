"""The first repair offered for each program in repairs.txt is the one written there, and it works."""

import re
from pathlib import Path

import pytest
from support.batch import TORCH_AND_DYNAMO

HEADER = """\
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
"""


def read_repairs():
    """For each title in repairs.txt, the lines of its diff."""
    text = Path(__file__).with_name("repairs.txt").read_text()
    _introduction, *parts = re.split(r"^=== (.*)\n", text, flags=re.MULTILINE)
    return {
        title.replace(" ", "_"): diff.strip("\n").splitlines()
        for title, diff in zip(parts[::2], parts[1::2], strict=True)
    }


REPAIRS = read_repairs()


def program(name, side):
    """One side of a diff: `-` is the program with its bug, and `+` the repaired one."""
    return HEADER + "".join(f"{row[1:]}\n" for row in REPAIRS[name] if row[0] in (" ", side))


@pytest.fixture(scope="module")
def batch(run_batch):
    programs = {f"broken-{name}": program(name, "-") for name in REPAIRS}
    programs |= {f"repaired-{name}": program(name, "+") for name in REPAIRS}
    return run_batch(programs, "--gpus", "2", preload=TORCH_AND_DYNAMO)


@pytest.mark.parametrize("name", REPAIRS)
def test_the_suggestion_is_the_expected_edit(batch, name):
    (finding,) = batch[f"broken-{name}"].findings
    lines = program(name, "-").splitlines(keepends=True)
    for edit in reversed(finding["suggestion"]["edits"]):
        assert "".join(lines[edit["line"] - 1 : edit["end_line"]]) == edit["before"]
        lines[edit["line"] - 1 : edit["end_line"]] = [edit["after"]]
    assert "".join(lines) == program(name, "+")
    assert not finding["suggestion"]["verified"]


@pytest.mark.parametrize("name", REPAIRS)
def test_the_expected_edit_works(batch, name):
    case = batch[f"repaired-{name}"]
    case.assert_clean()
    assert "Traceback" not in case.stderr
