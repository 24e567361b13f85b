"""Memory statistics and limits, from the core's ledger."""

import os
import re
from typing import Any

import torch

from samedevice.model.cards import MAX_GPUS
from samedevice.pytorch import releases
from samedevice.pytorch.cuda.api import devices
from samedevice.pytorch.cuda.api.natives import nothing, supply, switch
from samedevice.pytorch.cuda.api.streams import Wait
from samedevice.pytorch.engine import core
from samedevice.pytorch.sizes import format_size
from samedevice.runtime.listeners import Listeners

# In the order of the ledger's rows.
_MEASURES = (
    *("allocation", "segment", "allocated_bytes", "reserved_bytes", "requested_bytes"),
    *("inactive_split", "inactive_split_bytes"),
)
_POOLS = ("small_pool", "large_pool", "all")
_FIELDS = ("current", "peak", "allocated", "freed")

_SETTINGS_VARIABLES = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")
# The ledger follows the default allocator only, so under these it must not fail for fragmentation.
_AGAINST_FRAGMENTS = re.compile(
    r"expandable_segments:\s*True|cudaMallocAsync|max_split_size_mb|roundup_power2"
)

on_full: Listeners[[Exception, int, int]] = Listeners()  # the error, the GPU, and the bytes asked for

_REASON = "the core's ledger takes the place of CUDA's allocator"

_fractions = [1.0] * MAX_GPUS
_fragments = True
_raw_allocations: dict[int, torch.Tensor] = {}


def statistics(index: int) -> dict[str, Any]:
    """What `torch.cuda.memory_stats` flattens."""
    if not 0 <= index < core.device_count():
        raise RuntimeError("Invalid device argument")
    rows = iter(core.memory_statistics(index))
    stats: dict[str, Any] = {
        measure: {pool: dict(zip(_FIELDS, next(rows), strict=True)) for pool in _POOLS}
        for measure in _MEASURES
    }
    zeros = dict.fromkeys(_FIELDS, 0)
    return stats | {
        "active": stats["allocation"],
        "active_bytes": stats["allocated_bytes"],
        "reserved_bytes_by_private_pools": {},
        "oversize_allocations": zeros,
        "oversize_segments": zeros,
        "max_split_size": -1,
        "num_ooms": core.failed_allocations(index),
        "num_alloc_retries": core.failed_allocations(index),
        "num_device_alloc": stats["segment"]["all"]["allocated"],
        "num_device_free": stats["segment"]["all"]["freed"],
        "num_sync_all_streams": 0,
        "num_oom_rejections": 0,
    }


def allocated(index: int) -> int:
    return core.allocated_bytes(index)


def capacity(index: int) -> int:
    """The bytes that this process may use on a GPU."""
    return int(devices.card().memory * _fractions[index])


def free_and_total(index: int) -> tuple[int, int]:
    reserved = statistics(index)["reserved_bytes"]["all"]["current"]
    return max(devices.card().memory - reserved, 0), devices.card().memory


def _host_statistics() -> dict[str, Any]:
    """The statistics of pinned memory. Its blocks are not cached here, so all are active."""
    blocks, size = (dict(zip(_FIELDS, row, strict=True)) for row in core.pinned_statistics())
    untimed = dict.fromkeys(("total", "max", "min", "count", "avg"), 0)
    return {
        **dict.fromkeys(("allocations", "active_requests"), blocks),
        **dict.fromkeys(("allocated_bytes", "active_bytes"), size),
        **dict.fromkeys(("host_alloc_time", "host_free_time"), untimed),
        "num_host_alloc": blocks["allocated"],
        "num_host_free": blocks["freed"],
    }


def _reset_host_statistics(**which: bool) -> None:
    core.pinned_statistics(**which)


def out_of_memory(index: int, requested: int, segment: int) -> Exception:
    """The error for a full GPU. `segment` is what the allocator would have asked of the driver."""
    (free, total), used = free_and_total(index), allocated(index)
    allowed = f"{format_size(capacity(index))} allowed; " if _fractions[index] < 1 else ""
    error = torch.cuda.OutOfMemoryError(
        f"CUDA out of memory. Tried to allocate {format_size(segment)}. GPU {index} has a total capacity of "
        f"{format_size(total)} of which {format_size(free)} is free. {allowed}Of the allocated memory "
        f"{format_size(used)} is allocated by PyTorch, and {format_size(total - free - used)} is "
        "reserved by PyTorch but unallocated."
    )
    on_full.tell(error, index, requested)
    return error


def _set_fraction(fraction: float, index: int) -> None:
    _fractions[index] = fraction
    core.set_capacity(index, capacity(index), _fragments)


def _configure(settings: str) -> None:
    global _fragments
    _fragments = not _AGAINST_FRAGMENTS.search(settings)
    for index, fraction in enumerate(_fractions):
        _set_fraction(fraction, index)


def _configure_from_environment() -> None:
    if settings := ",".join(filter(None, map(os.environ.get, _SETTINGS_VARIABLES))):
        _configure(settings)


def _empty_cache() -> None:
    for index in range(core.device_count()):
        core.empty_cache(index)
        # Freeing a GPU's memory waits for all its work.
        core.note_wait(index, core.ALL_STREAMS, core.timeline_position(), Wait.QUERY)


def _allocate_raw(size: int, _stream: int) -> int:
    block = torch.empty(size, dtype=torch.uint8, device="cuda")
    _raw_allocations[block.data_ptr()] = block
    return block.data_ptr()


def _free_raw(address: int) -> None:
    del _raw_allocations[address]


def install() -> None:
    _configure("")
    torch.cuda._lazy_call(_configure_from_environment)  # programs set it after `import torch`, too
    supply(
        _REASON,
        _cuda_memoryStats=statistics,
        _cuda_resetPeakMemoryStats=core.reset_peaks,
        _cuda_resetAccumulatedMemoryStats=core.reset_totals,
        _cuda_emptyCache=_empty_cache,
        _cuda_setMemoryFraction=_set_fraction,
        _cuda_getMemoryFraction=lambda index: _fractions[index],
        _cuda_getAllocatorBackend=lambda: "native",
        _cuda_cudaCachingAllocator_raw_alloc=_allocate_raw,
        _cuda_cudaCachingAllocator_raw_delete=_free_raw,
        _cuda_cudaCachingAllocator_set_allocator_settings=_configure,
        _cuda_clearCublasWorkspaces=nothing,
        _cuda_attach_out_of_memory_observer=nothing,
        _cuda_isHistoryEnabled=lambda: False,
        _cuda_record_memory_history=nothing,
        _cuda_record_memory_history_legacy=nothing,
        _cuda_hostMemoryStats=_host_statistics,
        _cuda_resetPeakHostMemoryStats=lambda: _reset_host_statistics(reset_peaks=True),
        _cuda_resetAccumulatedHostMemoryStats=lambda: _reset_host_statistics(reset_totals=True),
        _host_emptyCache=nothing,
    )
    if not releases.HAS_CUDA_LIBRARIES:
        reason = "Dynamo imports these when it meets an optimizer"
        supply(reason, _cuda_CUDAAllocator_AllocatorState=object, _set_cached_tensors_enabled=nothing)
    switch("_cuda_cudaCachingAllocator_is_enabled", "_cuda_cudaCachingAllocator_enable", True)
    supply(
        _REASON,
        _accelerator_isAllocatorInitialized=lambda: torch.cuda.is_initialized(),
        _accelerator_getDeviceStats=statistics,
        _accelerator_getMemoryInfo=free_and_total,
        _accelerator_resetPeakStats=torch._C._cuda_resetPeakMemoryStats,
        _accelerator_resetAccumulatedStats=torch._C._cuda_resetAccumulatedMemoryStats,
        _accelerator_emptyCache=_empty_cache,
        _accelerator_emptyHostCache=nothing,
        _accelerator_setAllocatorSettings=_configure,
    )
