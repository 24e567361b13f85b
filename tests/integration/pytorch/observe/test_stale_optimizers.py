from pathlib import Path

import pytest
from support.batch import TORCH_AND_DYNAMO
from support.marked_functions import MarkedFunctions, found

FUNCTIONS = MarkedFunctions(Path(__file__).with_name("programs") / "optimizers.py")


@pytest.fixture(scope="module")
def batch(run_batch):
    return run_batch(FUNCTIONS.programs, "--gpus", "2", preload=TORCH_AND_DYNAMO)


@pytest.mark.parametrize("name", FUNCTIONS.with_findings)
def test_a_stale_optimizer_is_found_and_the_program_runs_on(batch, name):
    case = batch[name]
    assert case.status == 0, case.stderr
    assert found(case) == FUNCTIONS.expected(name)


@pytest.mark.parametrize("name", FUNCTIONS.without_findings)
def test_a_near_miss_is_clean(batch, name):
    batch[name].assert_clean()


def test_there_are_no_notes(batch):
    assert batch.outcome.report["notes"] == []
