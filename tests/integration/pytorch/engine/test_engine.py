"""The engine as a whole, through the real command."""

import pytest
from support import REPOSITORY

EXAMPLES = REPOSITORY / "examples"


def test_the_example_is_caught_and_its_fix_trains(project):
    assert project.python(EXAMPLES / "bug.py").status == 0
    bug = project.reporting("run", EXAMPLES / "bug.py")
    (finding,) = bug.findings
    assert (bug.status, finding["code"], finding["cause"]["line"]) == (1, "left-behind-attribute", 11)
    assert finding["suggestion"]["verified"] is False
    fixed = project.reporting("run", EXAMPLES / "fixed.py")
    fixed.assert_clean()
    assert fixed.stdout.startswith("trained on cuda")


def test_a_stand_in_still_runs_in_an_exit_handler(project):
    outcome = project.run("""
        import atexit
        atexit.register(lambda: print(attend().device))
        import torch
        x = torch.ones(1, 1, 2, 8, device="cuda")
        attend = lambda: torch.nn.functional.scaled_dot_product_attention(x, x, x)
        attend()
    """)
    outcome.assert_clean()
    assert outcome.stdout == "cuda:0\n"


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
