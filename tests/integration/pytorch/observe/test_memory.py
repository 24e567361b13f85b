import re
from pathlib import Path


def test_a_full_gpu(run_programs):
    programs = run_programs("memory", "--memory", "64MiB")
    programs.assert_findings_as_marked()
    assert [kind for kind, _ in programs.errors().values()] == ["OutOfMemoryError"] * 7, programs.errors()

    several = programs.finding("several_holders")
    assert several["message"] == "cuda:0 has no room for 12.00 MiB: tensors hold 54.00 MiB of its 64.00 MiB"
    assert several["cause_text"].startswith("40.00 MiB is held")
    (other,) = several["remarks"]
    assert other["text"].startswith("14.00 MiB is held")
    assert other["place"]["line"] == several["cause"]["line"] - 1

    for function, keeper in (
        ("losses_kept_in_a_list", "`losses` keeps"),
        ("losses_kept_in_a_sum", "`total` is a sum"),
    ):
        finding = programs.finding(function)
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
    """The figures are those of the benchmark under the oracle: see docs/hazards.md."""
    benchmark = Path(__file__).parents[2] / "benchmarks" / "memory.py"
    outcome = project.samedevice("run", benchmark, "--compare", Path(__file__).with_name("cuda_memory.json"))
    assert outcome.status == 0, outcome.stdout + outcome.stderr
    assert outcome.stdout.count("peak") == 3
