"""The PyTorch engine. Only `start` imports torch."""

from samedevice.config.settings import Settings
from samedevice.runtime.failures import Diagnoser

# Exits with 0 on two GPUs only if they compute, train and refuse as CUDA's do.
SELF_TEST = """
import copy, io, torch
from torch import nn

host = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.TransformerEncoderLayer(8, 2, 8, dropout=0.0))
model, batch = copy.deepcopy(host).to("cuda:1"), torch.randn(3, 2, 10)
for each, device in (host, "cpu"), (model, "cuda:1"):
    each(batch.to(device))[..., 0].sum().backward()
    torch.optim.SGD(each.parameters(), lr=0.01).step()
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

# The rest of a program that fills the cache, for a machine that will have no compiler.
BUILD_OPTIONAL_CORES = """
from samedevice.pytorch.cuda import collectives
from samedevice.pytorch.observe import coverage

coverage.load_core()
collectives.build()
"""


def start(settings: Settings) -> Diagnoser:
    from samedevice.pytorch import compatibility

    compatibility.require_supported(virtual=not settings.real)
    if not settings.real:
        from samedevice.pytorch.cuda import installation

        installation.install(settings)
    if settings.coverage:
        from samedevice.pytorch.observe import coverage

        coverage.start()
    from samedevice.pytorch import diagnose
    from samedevice.pytorch.diagnose import real_cuda_errors

    diagnoser = diagnose.start(settings)
    return diagnoser if settings.real else real_cuda_errors.as_limits(diagnoser)
