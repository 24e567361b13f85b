import pytest

# Each function fails at a line of its own, which makes it a finding of its own.
BUGS = "import torch\n" + "".join(
    f"def {name}(*_):\n    return torch.ones(2, device='cuda') + torch.ones(2)\n"
    for name in """survived thread hooked_thread worker killed abrupt exiting polite pool executor
    dropped twice spawned served subprocess loader ending""".split()  # noqa: SIM905
)


@pytest.fixture(autouse=True)
def bugs(project):
    project.write("bugs.py", BUGS)
