"""PyTorch, as the rest of samedevice sees it. Only `start` imports torch."""

import importlib

from samedevice.config.settings import Settings
from samedevice.frameworks import Framework
from samedevice.model.findings import Finding
from samedevice.runtime.failures import Diagnoser

_SELF_TEST = """
import copy, io, torch
from torch import nn

host = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.TransformerEncoderLayer(8, 2, 8, dropout=0.0))
model, batch = copy.deepcopy(host).to("cuda:1"), torch.randn(3, 2, 10)
for network, device in (host, "cpu"), (model, "cuda:1"):
    network(batch.to(device))[..., 0].sum().backward()
    torch.optim.SGD(network.parameters(), lr=0.01).step()
saved = io.BytesIO()
torch.save(model[0].weight, saved)
weight = torch.load(io.BytesIO(saved.getvalue()), weights_only=True)
assert weight.device == torch.device("cuda:1") and torch.allclose(weight.cpu(), host[0].weight, atol=1e-4)
for device in "cpu", "cuda:0":
    try:
        weight + weight.to(device)
    except RuntimeError as error:
        assert "same device" in str(error)
    else:
        raise AssertionError(f"a tensor on {device} met one on cuda:1")
"""

_BUILD_OPTIONAL_CORES = """
import samedevice.pytorch.lift.core
import samedevice.pytorch.observe.core
import samedevice.pytorch.quick.core

if torch.distributed.is_available():
    import samedevice.pytorch.cuda.collectives.core
"""


def _load_main_core(settings: Settings) -> None:
    """It takes longest to compile. So on a first run, the rest is prepared in that time."""
    from samedevice import native
    from samedevice.pytorch import kernel_table

    def prepare_the_rest() -> None:
        for part in ("tracking", *["quick"] * settings.quick, *["lift"] * settings.lift):
            importlib.import_module(f"samedevice.pytorch.{part}.core")
        kernel_table.load("CUDA" if settings.has_cuda else "MPS")

    with native.meanwhile(prepare_the_rest):
        importlib.import_module("samedevice.pytorch.engine.core")


class PyTorch:
    title = "PyTorch"
    self_test = _SELF_TEST
    build_optional_cores = _BUILD_OPTIONAL_CORES
    has_repairs = True

    def start(self, settings: Settings) -> Diagnoser:
        from samedevice.pytorch import compatibility

        # Before anything else of ours is imported, as that compiles cores for this release.
        compatibility.require_supported(self.self_test, virtual=not settings.real)
        if not settings.real:
            _load_main_core(settings)
        from samedevice.pytorch import installation

        return installation.install(settings)

    def read_log(self, text: str) -> list[Finding]:
        from samedevice.pytorch import logs

        return logs.findings(text)


FRAMEWORK: Framework = PyTorch()
