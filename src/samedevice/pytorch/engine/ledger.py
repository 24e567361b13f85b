"""The memory that tensors take on each GPU, as the core books it."""

from typing import Any

from samedevice.model.cards import MAX_GPUS
from samedevice.pytorch.engine import core
from samedevice.runtime.listeners import Listeners

# In the order of the core's rows.
_MEASURES = (
    *("allocation", "segment", "allocated_bytes", "reserved_bytes", "requested_bytes"),
    *("inactive_split", "inactive_split_bytes"),
)
_POOLS = ("small_pool", "large_pool", "all")
FIELDS = ("current", "peak", "allocated", "freed")

on_full: Listeners[[Exception, int, int]] = Listeners()  # the error, the GPU, and the bytes asked for

_capacities = [0] * MAX_GPUS


def set_capacity(index: int, size: int, *, fragments: bool) -> None:
    """`fragments` lets an allocation fail although there are enough free bytes, for want of one piece."""
    _capacities[index] = size
    core.set_capacity(index, size, fragments)


def capacity(index: int) -> int:
    """The bytes that this process may use on a GPU."""
    return _capacities[index]


def allocated(index: int) -> int:
    return core.allocated_bytes(index)


def reserved(index: int) -> int:
    return statistics(index)["reserved_bytes"]["all"]["current"]


def statistics(index: int) -> dict[str, Any]:
    """What `memory_stats` flattens."""
    rows = iter(core.memory_statistics(index))
    stats: dict[str, Any] = {
        measure: {pool: dict(zip(FIELDS, next(rows), strict=True)) for pool in _POOLS}
        for measure in _MEASURES
    }
    zeros = dict.fromkeys(FIELDS, 0)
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
