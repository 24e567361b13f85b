"""Putting the virtual GPUs in place."""

import ctypes

import torch

from samedevice.config.settings import Settings
from samedevice.model.cards import PYTORCH_DEFAULT
from samedevice.pytorch.cuda import callbacks, compiler, host_memory
from samedevice.pytorch.cuda.api import (
    attention,
    backends,
    cudart,
    declined,
    devices,
    memory,
    parallel,
    storage,
    streams,
    tuning,
    waits,
)
from samedevice.pytorch.cuda.graphs import graph
from samedevice.pytorch.ecosystem import bitsandbytes, extensions
from samedevice.pytorch.ecosystem.triton import installation as triton
from samedevice.pytorch.engine import core, routing
from samedevice.runtime import debug, patches
from samedevice.runtime.journal import journal

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def install(settings: Settings) -> None:
    card = settings.card(PYTORCH_DEFAULT)
    debug.say("engine", f"torch gets {card}")
    _keep_freed_memory()
    _install_core()
    devices.install(settings.gpus, card)
    for part in (memory, host_memory, cudart, streams, waits, graph, storage, parallel):
        part.install()
    for part in (backends, attention, tuning, compiler, extensions):
        part.install()
    triton.install(card)
    declined.install()  # after those, as it takes what they have left
    routing.install()
    if torch.distributed.is_available():
        from samedevice.pytorch.cuda.collectives import installation

        installation.install()
    _run_backward_in_callers_thread()
    bitsandbytes.install()  # last, as it may import code that uses the GPUs


def _install_core() -> None:
    core.set_callbacks(callbacks, torch._C._dynamo.eval_frame.set_eval_frame)
    core.count_operators_at(ctypes.addressof(journal.new_operator_counter()))
    core.install()
    patches.record_native("libtorch's device guard, hooks and allocator for CUDA", "they are the virtual GPU")


def _keep_freed_memory() -> None:
    """Have `malloc` keep what is freed, as CUDA's allocator does."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt:  # these are the largest values that glibc would pick by itself
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
        reason = "each step would return pages to the system, and fault them in again"
        patches.record_native("malloc's thresholds", reason)


def _run_backward_in_callers_thread() -> None:
    torch.autograd.set_multithreading_enabled(False)
    reason = "a thread for each GPU only costs time, and there is none if backward ran before we started"
    patches.record_native("autograd's multithreading", reason)
