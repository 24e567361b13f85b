from pathlib import Path

import pytest
from support.marked_functions import MarkedFunctions, found

FUNCTIONS = MarkedFunctions(Path(__file__).with_name("programs") / "races.py")


@pytest.fixture(scope="module")
def batch(run_batch):
    return run_batch(FUNCTIONS.programs, "--gpus", "2")


@pytest.mark.parametrize("name", FUNCTIONS.with_findings)
def test_a_race_is_found_and_the_program_runs_on(batch, name):
    case = batch[name]
    assert case.status == 0, case.stderr
    assert found(case) == FUNCTIONS.expected(name)


@pytest.mark.parametrize("name", FUNCTIONS.without_findings)
def test_a_near_miss_is_clean(batch, name):
    batch[name].assert_clean()


def test_races_fail_the_run(batch):
    assert batch.outcome.status == 1


def test_a_race_is_counted_each_time(batch):
    assert batch["source_overwritten"].findings[0]["count"] == 2


def test_the_gpu_that_was_not_waited_for_is_named(batch):
    assert "from cuda:1" in batch["read_after_a_wait_for_another_gpu"].findings[0]["message"]


def test_an_array_that_lives_to_the_end_without_a_wait(project):
    outcome = project.run("""
        import torch
        scores = torch.ones(3, device="cuda").to("cpu", non_blocking=True)
        array = scores.numpy()
        print(array)
    """)
    (finding,) = outcome.findings
    assert (finding["code"], finding["cause"]["line"], finding["stack"][-1]["line"]) == (
        "read-during-copy",
        2,
        3,
    )
    assert outcome.stdout == "[1. 1. 1.]\n"
