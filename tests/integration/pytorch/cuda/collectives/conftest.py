import socket

import pytest


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    """The port on which the ranks meet."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    for name, value in {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}.items():
        monkeypatch.setenv(name, str(value))
    return port


@pytest.fixture
def torchrun(project, loopback):
    def launch(script, *flags):
        options = ["--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", loopback]
        return project.reporting("run", "--gpus", 2, *flags, "-m", "torch.distributed.run", *options, script)

    return launch
