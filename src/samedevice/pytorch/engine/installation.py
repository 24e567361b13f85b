"""Putting in place what CUDA and MPS share."""

import ctypes
from types import ModuleType

import torch

from samedevice.pytorch.engine import core, host_memory, storages
from samedevice.pytorch.engine.stand_ins import half_products
from samedevice.runtime import patches
from samedevice.runtime.journal import journal

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def install(callbacks: ModuleType) -> None:
    """`callbacks` has the functions that the core asks about calls and errors."""
    _keep_freed_memory()
    core.set_callbacks(callbacks, torch._C._dynamo.eval_frame.set_eval_frame)
    core.count_operators_at(ctypes.addressof(journal.new_operator_counter()))
    host_memory.install()
    storages.install()
    half_products.install()
    _run_backward_in_callers_thread()


def _keep_freed_memory() -> None:
    """Have `malloc` keep what is freed, as a GPU's allocator does."""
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
