"""Each remedy gives the edit that repairs.txt has for it, and that edit works."""

import importlib
import inspect
import pkgutil
import re
from pathlib import Path
from typing import NamedTuple

import pytest
from support.batch import TORCH_AND_DYNAMO
from support.requirements import needs

from samedevice.fix import remedies
from samedevice.fix.candidates import candidates
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.remedies import table
from samedevice.fix.workspace import Workspace
from samedevice.model import codec
from samedevice.model.findings import Finding

pytestmark = needs("accelerate")

HEADER = """\
import copy
import io

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
"""

# An installed library that assumes the CPU. None of its names says what it does.
PACKAGER = """
import torch

def bundle(model, example=None):
    return model(torch.ones(2) if example is None else example)

def record(model):
    return torch.jit.trace(model, torch.ones(2))

def weights_of(model):
    return model.weight.detach().numpy()

def improve_for_export(model):
    model(torch.ones(2)).sum().backward()
"""
LIBRARY_THAT_TRAINS = "import packager\npackager.improve_for_export(model)\n"


class Repair(NamedTuple):
    remedy: str
    is_first: bool
    diff: list[str]

    def program(self, side):
        """One side of the diff: `-` is the program with its bug, and `+` the repaired one."""
        return HEADER + "".join(f"{row[1:]}\n" for row in self.diff if row[0] in (" ", side))


def read_repairs():
    text = Path(__file__).with_name("repairs.txt").read_text()
    repairs = {}
    for case in re.split(r"^=== ", text, flags=re.MULTILINE)[1:]:
        heading, *diff = case.strip("\n").splitlines()
        title, later, remedy = re.fullmatch(r"(.*) \[(later )?(\w+)\]", heading).groups()
        repairs[re.sub(r"\W+", "_", title)] = Repair(remedy, not later, diff)
    return repairs


REPAIRS = read_repairs()
REMEDIES = {
    name: function
    for found in pkgutil.iter_modules(remedies.__path__)
    if found.name not in ("placing", "table")
    for name, function in vars(importlib.import_module(f"{remedies.__name__}.{found.name}")).items()
    if inspect.isfunction(function) and function.__module__.endswith(found.name) and name[0] != "_"
}


@pytest.fixture(scope="module")
def batch(run_batch):
    programs = {f"broken-{name}": repair.program("-") for name, repair in REPAIRS.items()}
    programs |= {f"repaired-{name}": repair.program("+") for name, repair in REPAIRS.items()}
    programs["trained"] = HEADER + "model = nn.Linear(2, 2).to(device)\n" + LIBRARY_THAT_TRAINS
    files = {"site-packages/packager.py": PACKAGER}
    for_macs = {name: programs.pop(name) for name in list(programs) if name.endswith("on_a_Mac")}
    batch = run_batch(programs, "--gpus", "2", preload=(*TORCH_AND_DYNAMO, "accelerate"), files=files)
    batch.cases |= run_batch(for_macs, "--card", "mps").cases
    return batch


def only_finding(case):
    (finding,) = case.findings
    return codec.decode(Finding, finding)


def text_of(workspace):
    (content,) = workspace.contents().values()
    return content.decode()


def test_every_remedy_is_used_and_has_a_case():
    lists = [table.FOR_ANY_STRAY, *table.FIRST_FOR_STRAYS.values(), *table.FOR_OTHER_CODES.values()]
    assert {remedy.__name__ for listed in lists for remedy in listed} == set(REMEDIES)
    assert {repair.remedy for repair in REPAIRS.values()} == set(REMEDIES)


@pytest.mark.parametrize("name", REPAIRS)
def test_the_remedy_gives_the_expected_edit(batch, name):
    finding, remedy = only_finding(batch[f"broken-{name}"]), REMEDIES[REPAIRS[name].remedy]
    assert remedy in table.remedies_for(finding)
    workspace = Workspace()
    results = filter(None, map(workspace.after, remedy(LocatedBug(finding, workspace))))
    assert REPAIRS[name].program("+") in list(map(text_of, results))


@pytest.mark.parametrize("name", [name for name, repair in REPAIRS.items() if repair.is_first])
def test_the_suggestion_is_the_expected_edit(batch, name):
    lines = REPAIRS[name].program("-").splitlines(keepends=True)
    for edit in reversed(only_finding(batch[f"broken-{name}"]).suggestion.edits):
        assert "".join(lines[edit.line - 1 : edit.end_line]) == edit.before
        lines[edit.line - 1 : edit.end_line] = [edit.after]
    assert "".join(lines) == REPAIRS[name].program("+")


@pytest.mark.parametrize("name", REPAIRS)
def test_the_expected_edit_works(batch, name):
    case = batch[f"repaired-{name}"]
    case.assert_clean()
    assert "Traceback" not in case.stderr


def test_numbers_that_choose_no_gpu_are_left_alone(batch):
    name = "number_among_names_that_only_look_like_one"
    proposed = candidates(only_finding(batch[f"broken-{name}"]), Workspace(), [])
    assert [text_of(candidate.workspace) for candidate in proposed] == [REPAIRS[name].program("+")]


def test_a_model_that_a_library_may_train_stays_on_the_gpu(batch):
    proposed = candidates(only_finding(batch["trained"]), Workspace(), [])
    assert [candidate.change for candidate in proposed if ".cpu()" in text_of(candidate.workspace)] == []
