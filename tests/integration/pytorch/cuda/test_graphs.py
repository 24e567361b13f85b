"""Mistakes with CUDA graphs: each has its cause, and can be got past."""

from pathlib import Path

import pytest
from support.batch import TORCH_AND_DYNAMO
from support.marked_functions import MarkedFunctions, found

FUNCTIONS = MarkedFunctions(Path(__file__).with_name("programs") / "graph_faults.py")


@pytest.fixture(scope="module")
def stopping(run_batch):
    return run_batch(FUNCTIONS.programs, preload=TORCH_AND_DYNAMO)


@pytest.fixture(scope="module")
def going_on(run_batch):
    return run_batch(FUNCTIONS.programs, "--keep-going", preload=TORCH_AND_DYNAMO)


@pytest.mark.parametrize("name", FUNCTIONS.with_findings)
def test_the_finding_and_its_cause(stopping, name):
    assert found(stopping[name]) == FUNCTIONS.expected(name), stopping[name].stderr


@pytest.mark.parametrize("name", FUNCTIONS.without_findings)
def test_a_right_program_is_clean(stopping, name):
    stopping[name].assert_clean()


@pytest.mark.parametrize("name", FUNCTIONS.with_findings)
def test_keep_going_reaches_the_end(going_on, name):
    case = going_on[name]
    assert (case.status, found(case)) == (0, FUNCTIONS.expected(name)), case.stderr
