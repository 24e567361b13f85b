"""Keeping a kernel's loads and stores within the tensors that it was given.

A pointer carries the number of its tensor in its top bits, which no real address uses. So an access that has
run off one tensor is known as such even if it lands in another.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from samedevice.pytorch.engine import core
from samedevice.pytorch.engine.aliases import host_alias

Array = Any

_TAG_SHIFT = 52
_HALF_A_TAG = 1 << (_TAG_SHIFT - 1)  # an offset may be negative


@dataclass(frozen=True, eq=False)
class Region:
    """The storage of one of a launch's tensors. A kernel may reach all of it, as a view's strides do."""

    parameter: str
    alias: Tensor  # on the CPU
    tag: int
    address: int
    start: int
    end: int

    @classmethod
    def of(cls, parameter: str, tensor: Tensor, number: int) -> "Region":
        alias = host_alias(tensor).detach()
        storage = alias.untyped_storage()
        start = storage.data_ptr()
        return cls(parameter, alias, number << _TAG_SHIFT, alias.data_ptr(), start, start + storage.nbytes())

    @property
    def tagged_address(self) -> int:
        return self.tag + self.address


class Fault(NamedTuple):
    """The first fields of an `incidents.StrayAccess`."""

    verb: str
    parameter: str | None
    element: int
    elements: int
    bad_lanes: int


def without_tags(pointers: Array) -> Array:
    return pointers - (_numbers_of(pointers) << np.uint64(_TAG_SHIFT))


def _numbers_of(pointers: Array) -> Array:
    return (pointers + np.uint64(_HALF_A_TAG)) >> np.uint64(_TAG_SHIFT)


class Memory:
    def __init__(self, regions: list[Region], report: Callable[[Fault], None]) -> None:
        self._regions, self._report = dict(enumerate(regions, 1)), report
        self._blocks: list[range] = [range(region.start, region.end) for region in regions]
        self.written: set[Region] = set()

    def admit(self, pointers: Array, mask: Array, size: int, *, writes: bool) -> tuple[Array, Array]:
        """The true addresses of elements of that size, and the mask without those that are out of bounds."""
        mask = np.broadcast_to(mask, pointers.shape).astype(bool, copy=False)
        if not mask.any():
            return pointers, mask
        active = pointers if mask.all() else pointers[mask]
        lowest, highest = int(active.min()), int(active.max())
        region = self._regions.get((lowest + _HALF_A_TAG) >> _TAG_SHIFT)
        if region and region.start <= lowest - region.tag and highest - region.tag + size <= region.end:
            if writes:
                self.written.add(region)
            return pointers - np.uint64(region.tag), mask
        addresses, numbers = without_tags(pointers), _numbers_of(pointers)
        allowed = np.zeros_like(mask)
        for number in np.unique(numbers[mask]).tolist():
            allowed |= self._check(
                self._regions.get(number), addresses, mask & (numbers == number), size, writes
            )
        return addresses, allowed

    def _check(self, region: Region | None, addresses: Array, lanes: Array, size: int, writes: bool) -> Array:
        """Those of these lanes, which are all of one tensor or of none, that are within bounds."""
        if region:
            inside = (addresses >= region.start) & (addresses <= region.end - size)
        else:
            inside = self._within_any_tensor(addresses, lanes, size)
        if region and writes:
            self.written.add(region)
        if (outside := addresses[lanes & ~inside].view(np.int64)).size:
            verb = "writes" if writes else "reads"
            if region:
                element, elements = (
                    (each - region.address) // size for each in (int(outside[0]), region.end)
                )
                self._report(Fault(verb, region.parameter, element, elements, outside.size))
            else:
                self._report(Fault(verb, None, 0, 0, outside.size))
        return lanes & inside

    def _within_any_tensor(self, addresses: Array, lanes: Array, size: int) -> Array:
        """For addresses that the kernel had as numbers, as from a table of `data_ptr()`s."""
        inside, remaining = np.zeros_like(lanes), lanes
        while remaining.any():
            address = int(addresses[remaining][0])
            block = self._block_around(address)
            inside |= (addresses >= block.start) & (addresses < max(block.stop - size + 1, 0))
            remaining = remaining & ~inside & (addresses != address)
        return inside

    def _block_around(self, address: int) -> range:
        if known := next((block for block in self._blocks if address in block), None):
            return known
        start, size = core.block_around(address)
        if size:
            self._blocks.append(range(start, start + size))
        return range(address, address + 2**12) if core.is_pinned(address) else range(start, start + size)
