import pytest

PROGRAM = """
    import torch
    stray = torch.rand(3)
    torch.ones(3, device="cuda") + stray
    print("finished")
"""


def test_without_a_gpu_it_says_what_to_do(project):
    outcome = project.run(PROGRAM, "--gpus", "real", env={"CUDA_VISIBLE_DEVICES": ""})
    assert outcome.status == 2
    assert "leave out `--gpus real`" in outcome.stderr
    assert "Traceback" not in outcome.stderr


@pytest.mark.real_gpu
def test_a_real_gpu_gives_the_same_finding(project):
    outcome = project.run(PROGRAM, "--gpus", "real", "--keep-going")
    assert outcome.stdout == "finished\n"
    assert [(finding["code"], finding["cause"]["line"]) for finding in outcome.findings] == [
        ("factory-without-device", 2)
    ]
    assert outcome.report["device_ops"] > 0


# A group that serves only GPUs refuses a CPU tensor on any machine, so this part of real GPUs needs none.
CPU_TENSOR_IN_A_COLLECTIVE = """
    import os, pathlib, sys
    pathlib.Path(os.environ["SAMEDEVICE_SESSION"], "gpu-found").touch()  # as a process with a GPU would
    import torch, torch.distributed as dist
    dist.init_process_group("cuda:gloo", store=dist.HashStore(), rank=0, world_size=1)
    total = torch.zeros(1)
    try:
        dist.all_reduce(total)
    finally:
        print("samedevice.pytorch.engine" in sys.modules)
"""


@pytest.mark.parametrize(("gpus", "has_engine"), [("real", False), ("1", True)])
def test_a_collective_is_diagnosed_alike_on_real_and_virtual_gpus(project, gpus, has_engine):
    outcome = project.run(CPU_TENSOR_IN_A_COLLECTIVE, "--gpus", gpus)
    assert outcome.stdout == f"{has_engine}\n", outcome.stderr
    (finding,) = outcome.findings
    assert (finding["code"], finding["cause"]["source"]) == ("cpu-collective", "total = torch.zeros(1)")
    assert finding["message"] == "`total` is on the CPU, but is needed on cuda:0"
