"""Putting the virtual GPUs in place."""

import ctypes

import torch

from samedevice.config.settings import Settings
from samedevice.pytorch import observe
from samedevice.pytorch.cuda import api, callbacks, collectives
from samedevice.pytorch.engine import routing
from samedevice.pytorch.engine.core import core
from samedevice.runtime.journal import journal

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def _keep_freed_memory() -> None:
    """As CUDA's allocator does. Otherwise each step returns pages to the system, and faults them in again."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt:  # these are the largest values that glibc would pick by itself
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)


def install(settings: Settings) -> None:
    _keep_freed_memory()
    callbacks.install()
    core.count_operators_at(ctypes.addressof(journal.new_operator_counter()))
    core.install()
    api.install(settings)
    routing.install()
    collectives.install()
    observe.install(settings)
    # Handing backward to a thread for each GPU would only cost time, and cool the processor's caches.
    # Nor are there any such threads if the program ran backward before we were turned on.
    torch.autograd.set_multithreading_enabled(False)
