"""Memory statistics and limits, from the core's ledger."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from samedevice.model.cards import MAX_GPUS
from samedevice.nvml import bookings
from samedevice.pytorch import gpu, releases
from samedevice.pytorch.cuda.api import allocator_settings, devices
from samedevice.pytorch.engine import core, ledger
from samedevice.pytorch.engine.natives import nothing, supply, switch
from samedevice.pytorch.engine.waits import Wait
from samedevice.pytorch.explanations import explained
from samedevice.pytorch.sizes import format_size

# The ledger follows the default allocator only, so under these options it must not fail for fragmentation.
_AGAINST_FRAGMENTS = ("max_split_size_mb", "roundup_power2_divisions", "large_segment_size_mb")

_REASON = "the core's ledger takes the place of CUDA's allocator"

_fractions = [1.0] * MAX_GPUS
_settings: dict[str, Any] = {}
_backend = "native"
_raw_allocations: dict[int, torch.Tensor] = {}


def _require_gpu(index: int) -> None:
    if not 0 <= index < core.device_count():
        raise RuntimeError("Invalid device argument : did you call init?")


def statistics(index: int) -> dict[str, Any]:
    """What `torch.cuda.memory_stats` flattens."""
    _require_gpu(index)
    return ledger.statistics(index)


def free_and_total(index: int) -> tuple[int, int]:
    if not -1 <= index < core.device_count():
        raise devices.missing_gpu()
    reserved = ledger.reserved(core.current_device() if index < 0 else index)
    return max(gpu.card().memory - reserved, 0), gpu.card().memory


def _host_statistics() -> dict[str, Any]:
    """The statistics of pinned memory. Its blocks are not cached here, so all are active."""
    blocks, size = (dict(zip(ledger.FIELDS, row, strict=True)) for row in core.pinned_statistics())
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
    (free, total), used = free_and_total(index), ledger.allocated(index)
    allowed = f"{format_size(ledger.capacity(index))} allowed; " if _fractions[index] < 1 else ""
    error = torch.cuda.OutOfMemoryError(
        f"CUDA out of memory. Tried to allocate {format_size(segment)}. GPU {index} has a total capacity of "
        f"{format_size(total)} of which {format_size(free)} is free. {allowed}Of the allocated memory "
        f"{format_size(used)} is allocated by PyTorch, and {format_size(total - free - used)} is "
        "reserved by PyTorch but unallocated."
    )
    ledger.on_full.tell(error, index, requested)
    return error


def _set_fraction(fraction: float, index: int) -> None:
    _require_gpu(index)
    if not 0 <= fraction <= 1:
        raise RuntimeError(f"invalid fraction:{fraction}. Please set within [0, 1].")
    _fractions[index] = fraction
    _set_capacities()


def _get_fraction(index: int) -> float:
    _require_gpu(index)
    return _fractions[index]


def _set_capacities() -> None:
    expands = _settings.get("expandable_segments") or _backend != "native"
    fragments = not (expands or any(option in _settings for option in _AGAINST_FRAGMENTS))
    for index in range(MAX_GPUS):
        ledger.set_capacity(index, int(gpu.card().memory * _fractions[index]), fragments=fragments)


def _configure(text: str, variable: str | None = None) -> None:
    """As in torch, an option that the text leaves out keeps its value, but for two."""
    settings = allocator_settings.read(text, _backend, variable)
    for option in ("max_split_size_mb", "roundup_power2_divisions"):
        _settings.pop(option, None)
    _settings.update(settings)
    _set_capacities()


def _configure_by_call(text: str) -> None:
    _read_environment_once()
    _configure(text)


@functools.cache
def _read_environment_once() -> None:
    if found := allocator_settings.in_environment():
        variable, text = found
        _configure(text, variable)


def _start() -> None:
    """The environment is read only now, so a program may set it after `import torch`."""
    _read_environment_once()
    _fractions[:] = [_settings.get("per_process_memory_fraction", 1.0)] * MAX_GPUS
    _set_capacities()
    bookings.publish("torch", _reserved_by_gpu)


def _reserved_by_gpu() -> dict[int, int]:
    used = filter(core.most_allocated, range(core.device_count()))
    return {devices.installed_index(index): ledger.reserved(index) for index in used}


def _has_started() -> bool:
    """Whether CUDA's allocator has. An allocation starts it too, even one that Python has not heard of."""
    return core.is_started_in_libtorch() or any(map(core.most_allocated, range(MAX_GPUS)))


def _reset(which: Callable[[int], None], index: int) -> None:
    """Unlike most of `torch.cuda`, these calls do not start CUDA if they are given a GPU's number."""
    _require_gpu(index)
    if not _has_started():
        reason = "CUDA's allocator has not started, so it has no statistics to reset"
        raise RuntimeError(explained("Invalid device argument : did you call init?", reason))
    which(index)


def _empty_cache() -> None:
    for index in range(core.device_count()):
        core.empty_cache(index)
        # Freeing a GPU's memory waits for all its work.
        core.note_wait(index, core.ALL_STREAMS, core.timeline_position(), Wait.QUERY)


def _allocate_raw(size: int, _stream: int) -> int:
    if size < 0:
        raise ValueError(
            f"Invalid memory size: {size}. caching_allocator_alloc requires a non-negative size."
        )
    block = torch.empty(size, dtype=torch.uint8, device="cuda")
    _raw_allocations[block.data_ptr()] = block
    return block.data_ptr()


def _free_raw(address: int) -> None:
    if _raw_allocations.pop(address, None) is None and address:
        raise RuntimeError(f"invalid device pointer: {address:#x}")


def install() -> None:
    global _backend
    _backend = allocator_settings.backend_in_environment()
    _set_capacities()
    devices.on_start.add(_start)
    supply(
        _REASON,
        _cuda_memoryStats=statistics,
        _cuda_resetPeakMemoryStats=functools.partial(_reset, core.reset_peaks),
        _cuda_resetAccumulatedMemoryStats=functools.partial(_reset, core.reset_totals),
        _cuda_emptyCache=_empty_cache,
        _cuda_setMemoryFraction=_set_fraction,
        _cuda_getMemoryFraction=_get_fraction,
        _cuda_getAllocatorBackend=lambda: _backend,
        _cuda_cudaCachingAllocator_raw_alloc=_allocate_raw,
        _cuda_cudaCachingAllocator_raw_delete=_free_raw,
        _cuda_cudaCachingAllocator_set_allocator_settings=_configure_by_call,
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
        _accelerator_isAllocatorInitialized=_has_started,
        _accelerator_getDeviceStats=statistics,
        _accelerator_getMemoryInfo=free_and_total,
        _accelerator_resetPeakStats=torch._C._cuda_resetPeakMemoryStats,
        _accelerator_resetAccumulatedStats=torch._C._cuda_resetAccumulatedMemoryStats,
        _accelerator_emptyCache=_empty_cache,
        _accelerator_emptyHostCache=nothing,
        _accelerator_setAllocatorSettings=_configure_by_call,
    )
