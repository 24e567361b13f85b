"""The bytes of host memory that a tensor covers."""

import ctypes
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple


class Elements(NamedTuple):
    """Where a tensor's elements lie. Strides count elements, as torch's do."""

    address: int
    itemsize: int
    sizes: Sequence[int]
    strides: Sequence[int]

    @classmethod
    def of(cls, tensor: Any) -> "Elements":
        return cls(tensor.data_ptr(), tensor.element_size(), tensor.shape, tensor.stride())

    @property
    def extent(self) -> range:
        """From the first byte to the last, with any gaps."""
        last = sum((size - 1) * stride for size, stride in zip(self.sizes, self.strides, strict=True))
        return range(self.address, self.address + (last + 1) * self.itemsize)

    def lie_within(self, area: range) -> bool:
        return area.start <= self.address and self.extent.stop <= area.stop

    def touch(self, area: range) -> bool:
        """Whether any element is in `area`, which may lie in a gap between them."""
        end = self.extent.stop
        if end <= area.start or area.stop <= self.address:
            return False
        if area.start < self.address + self.itemsize or end - self.itemsize < area.stop:
            return True
        # Ask the same of the few slices, along the widest stride, that the area can reach.
        (stride, size), *inner = sorted(zip(self.strides, self.sizes, strict=True), reverse=True)
        row = Elements(
            self.address, self.itemsize, [length for _, length in inner], [step for step, _ in inner]
        )
        pitch = stride * self.itemsize
        first = max(0, (area.start - row.extent.stop) // pitch + 1)
        last = min(size - 1, (area.stop - 1 - self.address) // pitch)
        return any(row._replace(address=self.address + i * pitch).touch(area) for i in range(first, last + 1))


def checksum(area: range) -> int:
    return zlib.crc32((ctypes.c_char * len(area)).from_address(area.start))
