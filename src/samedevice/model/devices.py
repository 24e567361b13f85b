"""A device as a value, for either framework."""

import re
from typing import NamedTuple

# The device types that count as a GPU: PyTorch's names, and TensorFlow's.
_GPU_TYPES = ("cuda", "mps", "gpu")
_DEVICE_NAME = re.compile(r"(?P<type>[A-Za-z_]\w*)(?::(?P<index>\d{1,9}))?")


class Device(NamedTuple):
    """Where a tensor is. It prints as PyTorch writes it: `cpu`, `cuda`, `cuda:1`."""

    type: str  # in lower case
    number: int | None = None  # None for the CPU, and for "the current GPU"

    @classmethod
    def of(cls, value: object) -> "Device":
        """The device that a `torch.device` or a name stands for. Text that is no name becomes the type."""
        found = _DEVICE_NAME.fullmatch(str(value))
        if not found:
            return cls(str(value))
        return cls(found["type"].lower(), int(found["index"]) if found["index"] else None)

    @property
    def is_gpu(self) -> bool:
        return self.type in _GPU_TYPES

    @property
    def is_first_gpu(self) -> bool:
        return self.is_gpu and self.number == 0

    @property
    def is_cpu(self) -> bool:
        return self.type == "cpu"

    @property
    def in_words(self) -> str:
        """For a sentence: `the CPU`, `the GPU` or `cuda:1`."""
        if self.is_cpu:
            return "the CPU"
        return "the GPU" if self.is_gpu and self.number is None else str(self)

    def numbered(self) -> "Device":
        """This device, with a GPU that has no number taken to be the first."""
        return self._replace(number=0) if self.is_gpu and self.number is None else self

    def __str__(self) -> str:
        return self.type if self.number is None else f"{self.type}:{self.number}"


CPU = Device("cpu")
META = Device("meta")
CURRENT_GPU = Device("cuda")
FIRST_GPU = Device("cuda", 0)
MPS = Device("mps")


def numbered_gpu(number: int) -> Device:
    """The GPU that PyTorch calls `cuda:<number>`."""
    return Device("cuda", number)
