"""The managed memory of paged optimizers. Torch takes it for the CPU's, so it is not booked on a GPU."""

import torch

from samedevice.pytorch.ecosystem.bitsandbytes import launches
from samedevice.pytorch.ecosystem.bitsandbytes.launches import Address, Launch


def allocate(_launch: Launch, size: int) -> int:
    memory = torch.empty(size, dtype=torch.uint8, device="cpu")
    launches.managed[memory.data_ptr()] = memory
    return memory.data_ptr()


def prefetch(_launch: Launch, _memory: Address, _size: int, _gpu: int) -> None:
    """Every device already reaches it."""


def fill(
    launch: Launch, memory: Address, _unused: Address, value: float, count: int, *, dtype: torch.dtype
) -> None:
    elements = launch.writes(memory, count, dtype)
    if launch.must_compute():
        elements.fill_(value)
