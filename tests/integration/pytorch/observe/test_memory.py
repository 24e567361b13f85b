import re
from pathlib import Path

import pytest
from support import REPOSITORY
from support.marked_functions import MarkedFunctions, found

FUNCTIONS = MarkedFunctions(Path(__file__).with_name("programs") / "memory.py")


@pytest.fixture(scope="module")
def batch(run_batch):
    return run_batch(FUNCTIONS.programs, "--memory", "64MiB", preload=("torch", "pytest"))


@pytest.mark.parametrize("name", FUNCTIONS.with_findings)
def test_a_full_gpu_raises_and_is_explained(batch, name):
    case = batch[name]
    assert found(case) == FUNCTIONS.expected(name), case.stderr
    assert case.error.type == "OutOfMemoryError"


@pytest.mark.parametrize("name", FUNCTIONS.without_findings)
def test_a_program_that_fits_is_clean(batch, name):
    batch[name].assert_clean()


def test_growth_within_one_backward_pass_is_no_leak(batch):
    assert batch["gradients_pile_up_behind_checkpoints"].notes == []


def test_the_largest_holder_is_the_cause_and_the_next_is_a_remark(batch):
    (finding,) = batch["several_holders"].findings
    assert finding["message"] == "cuda:0 has no room for 12.00 MiB: tensors hold 54.00 MiB of its 64.00 MiB"
    assert finding["cause_text"].startswith("40.00 MiB is held")
    (other,) = finding["remarks"]
    assert other["text"].startswith("14.00 MiB is held")
    assert other["place"]["line"] == finding["cause"]["line"] - 1


@pytest.mark.parametrize(
    ("name", "keeper"),
    [("losses_kept_in_a_list", "`losses` keeps"), ("losses_kept_in_a_sum", "`total` is a sum")],
)
def test_what_keeps_the_graphs_is_named(batch, name, keeper):
    (finding,) = batch[name].findings
    assert finding["cause_text"].startswith(keeper)
    kept = re.search(r"keeps (\d+) ", finding["cause_text"])[1]
    assert f"is kept from {kept} runs" in finding["remarks"][0]["text"]


def test_what_cannot_be_simulated_is_a_limit(project):
    outcome = project.run(
        """
        import torch
        for need in (lambda: torch.empty(2**48, device="cuda"), torch.cuda.memory_snapshot):
            try:
                need()
            except Exception:
                pass
        """,
        *("--memory", "4096TiB"),
    )
    assert (outcome.status, outcome.findings) == (3, [])
    lacking, snapshots = (limit["needed"] for limit in outcome.report["limits"])
    assert "this machine lacks the memory" in lacking
    assert "snapshots" in snapshots


def test_training_uses_what_cudas_allocator_does(project):
    """The figures are those of the benchmark under the oracle: see docs/measurements.md."""
    benchmark = REPOSITORY / "benchmarks" / "memory.py"
    outcome = project.samedevice("run", benchmark, "--compare", Path(__file__).with_name("cuda_memory.json"))
    assert outcome.status == 0, outcome.stdout + outcome.stderr
    assert outcome.stdout.count("peak") == 3
