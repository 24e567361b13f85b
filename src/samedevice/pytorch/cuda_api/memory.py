"""Memory statistics and limits, from the core's ledger."""

from typing import Any

import torch

from samedevice.pytorch.core import core
from samedevice.pytorch.cuda_api import devices
from samedevice.pytorch.cuda_api.natives import nothing, supply, switch
from samedevice.session.settings import MAX_GPUS

# In the order of the ledger's rows.
_MEASURES = ("allocation", "segment", "allocated_bytes", "reserved_bytes", "requested_bytes")
_POOLS = ("small_pool", "large_pool", "all")
_FIELDS = ("current", "peak", "allocated", "freed")

_fractions = [1.0] * MAX_GPUS
_raw_allocations: dict[int, torch.Tensor] = {}


def statistics(index: int) -> dict[str, Any]:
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
        "inactive_split": dict.fromkeys(_POOLS, zeros),
        "inactive_split_bytes": dict.fromkeys(_POOLS, zeros),
        "oversize_allocations": zeros,
        "oversize_segments": zeros,
        "max_split_size": -1,
        "num_ooms": core.failed_allocations(index),
        "num_alloc_retries": core.failed_allocations(index),
        "num_device_alloc": stats["segment"]["all"]["allocated"],
        "num_device_free": stats["segment"]["all"]["freed"],
        "num_sync_all_streams": 0,
    }


def _free_and_total(index: int) -> tuple[int, int]:
    return devices.total_memory - statistics(index)["reserved_bytes"]["all"]["current"], devices.total_memory


def format_size(size: float) -> str:
    """As CUDA's allocator writes it."""
    if size <= 1024:
        return f"{size:.0f} bytes"
    unit, name = next(
        (2**power, name) for power, name in ((30, "GiB"), (20, "MiB"), (10, "KiB")) if size > 2**power
    )
    return f"{size / unit:.2f} {name}"


def out_of_memory(index: int, requested: int) -> Exception:
    free, total = _free_and_total(index)
    allocated = statistics(index)["allocated_bytes"]["all"]["current"]
    return torch.cuda.OutOfMemoryError(
        f"CUDA out of memory. Tried to allocate {format_size(requested)}. GPU {index} has a total capacity of "
        f"{format_size(total)} of which {format_size(free)} is free. Of the allocated memory "
        f"{format_size(allocated)} is allocated by PyTorch, and {format_size(total - free - allocated)} is "
        "reserved by PyTorch but unallocated."
    )


def _set_fraction(fraction: float, index: int) -> None:
    _fractions[index] = fraction
    core.set_capacity(index, int(devices.total_memory * fraction))


def _empty_cache() -> None:
    for index in range(MAX_GPUS):
        core.empty_cache(index)


def _allocate_raw(size: int, _stream: int) -> int:
    block = torch.empty(size, dtype=torch.uint8, device="cuda")
    _raw_allocations[block.data_ptr()] = block
    return block.data_ptr()


def _free_raw(address: int) -> None:
    del _raw_allocations[address]


def install(total: int | None) -> None:
    devices.total_memory = total or devices.DEFAULT_MEMORY
    for index in range(MAX_GPUS):
        _set_fraction(1.0, index)
    torch._C._cudart.cudaMemGetInfo = _free_and_total
    supply(
        _cuda_memoryStats=statistics,
        _cuda_resetPeakMemoryStats=lambda index: core.reset_peaks(index),
        _cuda_resetAccumulatedMemoryStats=lambda index: core.reset_totals(index),
        _cuda_emptyCache=_empty_cache,
        _cuda_setMemoryFraction=_set_fraction,
        _cuda_getMemoryFraction=lambda index: _fractions[index],
        _cuda_getAllocatorBackend=lambda: "native",
        _cuda_cudaCachingAllocator_raw_alloc=_allocate_raw,
        _cuda_cudaCachingAllocator_raw_delete=_free_raw,
        _cuda_cudaCachingAllocator_set_allocator_settings=nothing,
        _cuda_clearCublasWorkspaces=nothing,
        _cuda_attach_out_of_memory_observer=nothing,
        _cuda_isHistoryEnabled=lambda: False,
        _host_emptyCache=nothing,
    )
    switch("_cuda_cudaCachingAllocator_is_enabled", "_cuda_cudaCachingAllocator_enable", True)
    supply(
        _accelerator_isAllocatorInitialized=lambda: torch.cuda.is_initialized(),
        _accelerator_getDeviceStats=statistics,
        _accelerator_getMemoryInfo=_free_and_total,
        _accelerator_resetPeakStats=torch._C._cuda_resetPeakMemoryStats,
        _accelerator_resetAccumulatedStats=torch._C._cuda_resetAccumulatedMemoryStats,
        _accelerator_emptyCache=_empty_cache,
        _accelerator_emptyHostCache=nothing,
    )
