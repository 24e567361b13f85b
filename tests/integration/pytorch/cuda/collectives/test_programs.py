"""Correct programs give the right values, and no finding."""

import functools
import json
from pathlib import Path

import pytest
from support.inner_suite import functions_in
from support.project import Project

pytestmark = pytest.mark.slow

PROGRAMS = Path(__file__).with_name("programs")
RANKS = {"collectives": 2, "training": 2, "sharing": 1}
CHECKS = [
    (program, function)
    for program in RANKS
    for function in functions_in(PROGRAMS / f"{program}.py")
    if function.startswith("check_")
]


@pytest.fixture(scope="module")
def run_once(tmp_path_factory, torchrun):
    """A function that gives a program's project and outcome, and runs it only the first time."""

    @functools.cache
    def run(program):
        project, script = Project(tmp_path_factory.mktemp(program)), PROGRAMS / f"{program}.py"
        if RANKS[program] > 1:
            return project, torchrun(project, script)
        return project, project.reporting("run", "--gpus", 2, script)

    return run


@pytest.mark.parametrize(("program", "check"), CHECKS)
def test_a_check_passes_on_every_rank(run_once, program, check):
    project, _ = run_once(program)
    for rank in range(RANKS[program]):
        results = json.loads((project.folder / f"outcomes-{rank}.json").read_text())
        result = results.get(check, "not reached, since an earlier check failed")
        assert result == "passed", f"on rank {rank}: {result}"


@pytest.mark.parametrize("program", RANKS)
def test_the_run_is_clean(run_once, program):
    _, outcome = run_once(program)
    outcome.assert_clean()


def test_other_programs_load_none_of_it(project):
    outcome = project.run("""
        import sys, torch
        torch.ones(1, device="cuda")
        print(sorted(name.split(".")[-1] for name in sys.modules if ".cuda.collectives." in name))
    """)
    assert outcome.stdout == "['declined', 'installation', 'nccl_class', 'nccl_options']\n"


def test_a_device_mesh_still_picks_the_ranks_gpu_after_connecting_and_a_barrier(project, torchrun):
    project.write(
        "main.py",
        """
        import os, torch, torch.distributed as dist
        from torch.distributed.device_mesh import init_device_mesh
        rank = int(os.environ["LOCAL_RANK"])
        dist.init_process_group("nccl", device_id=torch.device("cuda", rank))
        dist.barrier()
        init_device_mesh("cuda", (2,))
        assert torch.cuda.current_device() == rank
        """,
    )
    torchrun(project, "main.py").assert_clean()
