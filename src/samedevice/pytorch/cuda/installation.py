"""Putting the virtual GPUs in place."""

import torch

from samedevice.config.settings import Settings
from samedevice.pytorch import gpu
from samedevice.pytorch.cuda import callbacks, compiler
from samedevice.pytorch.cuda.api import (
    attention,
    backends,
    cudart,
    declined,
    devices,
    legacy_types,
    memory,
    parallel,
    streams,
    sync_debug,
    tuning,
)
from samedevice.pytorch.cuda.graphs import graph
from samedevice.pytorch.cuda.rules import capabilities
from samedevice.pytorch.ecosystem import bitsandbytes, extensions
from samedevice.pytorch.ecosystem.triton import installation as triton
from samedevice.pytorch.engine import core, routing
from samedevice.pytorch.engine import installation as engine
from samedevice.runtime import patches


def install(settings: Settings) -> None:
    engine.install(callbacks)
    core.install_cuda()
    patches.record_native("libtorch's device guard, hooks and allocator for CUDA", "they are the virtual GPU")
    devices.install(settings.gpus)
    devices.on_start.add(capabilities.note_if_usual_build_lacks_card)
    for part in (memory, cudart, streams, sync_debug, graph, legacy_types, parallel):
        part.install()
    for part in (backends, attention, tuning, compiler, extensions):
        part.install()
    triton.install(gpu.card())
    declined.install()  # after those, as it takes what they have left
    routing.install()
    if torch.distributed.is_available():
        from samedevice.pytorch.cuda.collectives import installation

        installation.install()
    bitsandbytes.install()  # last, as it may import code that uses the GPUs
