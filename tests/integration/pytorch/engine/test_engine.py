"""The engine as a whole, through the real command."""

from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_example_is_caught_and_its_fix_trains(project):
    assert project.python(EXAMPLES / "bug.py").status == 0
    bug = project.reporting("run", EXAMPLES / "bug.py")
    (finding,) = bug.findings
    assert (bug.status, finding["code"], finding["cause"]["line"]) == (1, "left-behind-attribute", 11)
    fixed = project.reporting("run", EXAMPLES / "fixed.py")
    fixed.assert_clean()
    assert fixed.stdout.startswith("trained on cuda")


@pytest.mark.parametrize(("visible", "count"), [(None, 16), ("3,1", 2), ("0,99,1", 1), ("", 0)])
def test_visible_devices_may_be_chosen_until_cuda_starts(project, visible, count):
    program = f"""
        import os, torch
        torch.cuda.device_count()
        if {visible!r} is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = {visible!r}
        available = torch.cuda.is_available()
        getattr(torch.cuda.device_count, "cache_clear", int)()
        print(available, len([torch.ones(1, device=index) for index in range(torch.cuda.device_count())]))
    """
    assert project.run(program, "--gpus", "16").stdout == f"{count > 0} {count}\n"


def test_limits_are_named_even_when_caught(project):
    outcome = project.run(
        """
        import torch, torch.utils.cpp_extension
        for needs_more in (
            lambda: torch.cudnn_affine_grid_generator(torch.ones(1, 2, 3, device="cuda"), 1, 1, 2, 2),
            torch.cuda.CUDAGraph,
            torch.cuda.temperature,
            lambda: torch.utils.cpp_extension.load("kernels", ["kernels.cu"]),
        ):
            try:
                needs_more()
            except RuntimeError:
                pass
        raise ImportError("libcudart.so.12: cannot open shared object file")
        """
    )
    assert (outcome.status, outcome.findings) == (3, [])
    expected = (
        "aten::cudnn_affine_grid_generator",
        "CUDA graphs",
        "sensors",
        "extension kernels",
        "real CUDA",
    )
    for name, limit in zip(expected, outcome.report["limits"], strict=True):
        assert name in limit["needed"]


def test_a_triton_kernel_is_a_limit_only_when_launched(project):
    pytest.importorskip("triton")
    outcome = project.run("""
        import torch, triton

        @triton.autotune([triton.Config({})], key=[])
        @triton.jit
        def double(pointer):
            pass

        print("defined")
        double[(1,)](torch.ones(1, device="cuda"))
    """)
    assert (outcome.status, outcome.stdout) == (3, "defined\n")
    assert outcome.report["limits"][0]["needed"] == "the Triton kernel double"


def test_turning_on_after_torch_has_been_used(project):
    project.write(
        "late.py",
        """
        import torch, samedevice
        assert not torch.cuda.is_available()
        torch.manual_seed(0)
        torch.ones(1, requires_grad=True).sum().backward()
        samedevice.enable(gpus=2)
        weight = torch.ones(2, device="cuda:1", requires_grad=True)
        weight.square().sum().backward()
        print(weight.grad)
        """,
    )
    outcome = project.python("late.py")
    assert outcome.stdout == "tensor([2., 2.], device='cuda:1')\n", outcome.stderr


@pytest.mark.parametrize(("version", "complaint"), [("2.2.0", "too old"), ("2.99.0", "failed the self-test")])
def test_an_unsupported_torch_is_refused(project, version, complaint):
    """A package that has torch's name and version, and nothing that a GPU could be built on."""
    project.write(
        "torch.py",
        f"""
        import types
        __version__ = {version!r}
        version = types.SimpleNamespace(git_version="0", hip=None)
        """,
    )
    outcome = project.run("import torch", env={"SAMEDEVICE_CACHE": str(project.folder / "cache")})
    assert outcome.status == 2
    assert complaint in outcome.stderr
    assert "torch 2.3 to 2.14" in outcome.stderr


def test_doctor_passes(project):
    outcome = project.samedevice("doctor")
    assert outcome.status == 0, outcome.stdout
    assert "ok     self-test: torch" in outcome.stdout


def test_doctor_says_what_to_do(project):
    outcome = project.samedevice(
        "doctor", env={"SAMEDEVICE_CACHE": str(project.folder / "empty"), "CXX": "missing++"}
    )
    assert outcome.status == 2
    assert "FAILED compiler" in outcome.stdout
    assert "set it to a C++ compiler" in outcome.stdout
    assert "Traceback" not in outcome.stderr
