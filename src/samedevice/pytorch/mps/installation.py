"""Putting a Mac's virtual GPU in place."""

import torch

from samedevice.errors import SetupError
from samedevice.pytorch import releases
from samedevice.pytorch.engine import compilers, core, routing
from samedevice.pytorch.engine import installation as engine
from samedevice.pytorch.mps import callbacks
from samedevice.pytorch.mps.api import device, events, memory, without_cuda
from samedevice.pytorch.mps.rules import operators
from samedevice.runtime import patches


def install() -> None:
    if torch.backends.mps.is_built():
        raise SetupError(
            "this torch has a real MPS, so `--card mps` has nothing to add: run the program itself"
        )
    engine.install(callbacks)
    core.install_mps()
    patches.record_native("libtorch's device guard, hooks and allocator for MPS", "they are the virtual GPU")
    if releases.HAS_CUDA_LIBRARIES:
        without_cuda.install()
    for part in (device, events, memory, compilers, operators):
        part.install()
    routing.install()
