import pytest


@pytest.fixture(autouse=True)
def loopback(monkeypatch, free_port):
    """Where ranks meet unless they are told otherwise. Returns the port."""
    port = free_port()
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("MASTER_PORT", str(port))
    return port


@pytest.fixture(scope="module")
def torchrun(free_port):
    def launch(project, script):
        options = ["--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
        return project.reporting("run", "--gpus", 2, "-m", "torch.distributed.run", *options, script)

    return launch
