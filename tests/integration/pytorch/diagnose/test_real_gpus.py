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
        ("input-not-moved", 2)
    ]
    assert outcome.report["device_ops"] > 0
