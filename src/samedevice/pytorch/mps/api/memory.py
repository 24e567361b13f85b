"""How much of a Mac's memory MPS may take, and how much it has."""

import os
import re

from samedevice.pytorch import gpu
from samedevice.pytorch.engine import core, ledger
from samedevice.pytorch.engine.natives import nothing, supply
from samedevice.pytorch.sizes import format_size

_DEFAULT_RATIO = 1.7  # of the recommended memory, at which the allocator refuses
_NO_LIMIT = 2**62
_SMALL_MAC = 32 * 2**30


def _recommended() -> int:
    """What Metal advises a process to stay within."""
    memory = gpu.card().memory
    return memory * 2 // 3 if memory <= _SMALL_MAC else memory * 3 // 4


def _set_ratio(ratio: float) -> None:
    """The ledger has CUDA's sizes of blocks, so it must not fail for fragmentation."""
    ledger.set_capacity(0, int(_recommended() * ratio) or _NO_LIMIT, fragments=False)


def _ratio_in_environment() -> float:
    number = re.match(r"\s*\d*\.?\d+", os.environ.get("PYTORCH_MPS_HIGH_WATERMARK_RATIO", ""))
    return min(float(number[0]), 2.0) if number else _DEFAULT_RATIO


def out_of_memory(index: int, requested: int, _segment: int) -> Exception | None:
    """The error for a full GPU."""
    error = RuntimeError(
        f"MPS backend out of memory (MPS allocated: {format_size(ledger.allocated(index))}, other "
        f"allocations: 0 bytes, max allowed: {format_size(ledger.capacity(index))}). Tried to allocate "
        f"{format_size(requested)} on private pool. Use PYTORCH_MPS_HIGH_WATERMARK_RATIO=0.0 to disable "
        "upper limit for memory allocations (may cause system failure)."
    )
    ledger.on_full.tell(error, index, requested)
    return error


def install() -> None:
    _set_ratio(_ratio_in_environment())
    supply(
        "the core's ledger takes the place of MPS's allocator",
        _mps_currentAllocatedMemory=lambda: ledger.allocated(0),
        _mps_driverAllocatedMemory=lambda: ledger.reserved(0),
        _mps_recommendedMaxMemory=_recommended,
        _mps_maxBufferLength=_recommended,
        _mps_setMemoryFraction=_set_ratio,
        _mps_emptyCache=lambda: core.empty_cache(0),
        _accelerator_isAllocatorInitialized=lambda: True,
        _accelerator_getDeviceStats=lambda _index: ledger.statistics(0),
        _accelerator_getMemoryInfo=lambda _index: (
            max(_recommended() - ledger.reserved(0), 0),
            _recommended(),
        ),
        _accelerator_resetPeakStats=lambda _index: core.reset_peaks(0),
        _accelerator_resetAccumulatedStats=lambda _index: core.reset_totals(0),
        _accelerator_emptyCache=lambda: core.empty_cache(0),
        _accelerator_emptyHostCache=nothing,
    )
