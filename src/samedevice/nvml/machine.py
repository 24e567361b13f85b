"""The machine that NVML and `nvidia-smi` describe: all of the run's cards, whatever CUDA may see of them."""

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from samedevice.config.settings import Settings
from samedevice.model import cards
from samedevice.model.cards import Card
from samedevice.nvml import bookings
from samedevice.nvml.bookings import Booking

# A driver for the newest CUDA that a supported framework's wheel needs.
DRIVER_VERSION = "580.95.05"
CUDA_VERSION = (13, 0)

# Sensors have no true values. These are the constant readings of an idle card.
TEMPERATURE = 34
SLOWDOWN_TEMPERATURE, SHUTDOWN_TEMPERATURE = 89, 92
_IDLE_SHARE_OF_POWER = 0.1

PCI_VENDOR = 0x10DE  # NVIDIA. The device's own number is zero, as that of no real card is.
PCIE_GENERATION, PCIE_LANES = 4, 16
VBIOS_VERSION = "00.00.00.00.00"

_BUS_ID = re.compile(r"(?:0+:)?(?P<bus>[0-9a-f]{1,2}):0+(?:\.0)?", re.IGNORECASE)


class Machine:
    """It stands for one moment: the memory in use is found once, when it is first needed."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self._folder, self._settings = folder, settings
        self.gpus = [Gpu(self, index) for index in range(settings.gpus)]

    @functools.cached_property
    def card(self) -> Card:
        """PyTorch's, unless TensorFlow alone has used the GPUs."""
        is_tensorflows = bookings.frameworks_in(self._folder) == {"tensorflow"}
        return self._settings.card_or(cards.TENSORFLOW_DEFAULT if is_tensorflows else cards.PYTORCH_DEFAULT)

    @functools.cached_property
    def bookings(self) -> list[Booking]:
        return bookings.current(self._folder)

    def gpu_named(self, name: str) -> "Gpu | None":
        """The GPU with that index, UUID, serial number or bus id."""
        bus_id = _BUS_ID.fullmatch(name)
        for gpu in self.gpus:
            if name in (str(gpu.index), gpu.uuid, gpu.serial) or (
                bus_id and int(bus_id["bus"], 16) == gpu.bus
            ):
                return gpu
        return None


@dataclass(frozen=True)
class Gpu:
    """Sizes are in bytes, power in watts, and clocks in megahertz."""

    machine: Machine
    index: int

    @property
    def card(self) -> Card:
        return self.machine.card

    @property
    def uuid(self) -> str:
        return f"GPU-{cards.uuid_of(self.index)}"

    @property
    def serial(self) -> str:
        return f"{10**12 + self.index}"

    @property
    def bus(self) -> int:
        return cards.bus_of(self.index)

    @property
    def bus_id(self) -> str:
        return f"00000000:{self.bus:02X}:00.0"

    @property
    def processes(self) -> list[Booking]:
        return [booking for booking in self.machine.bookings if booking.gpu == self.index]

    @property
    def used(self) -> int:
        """Each process has the whole card to itself here, so together they may have booked more."""
        return min(sum(booking.size for booking in self.processes), self.card.memory)

    @property
    def free(self) -> int:
        return self.card.memory - self.used

    @property
    def power_draw(self) -> float:
        return self.card.watts * _IDLE_SHARE_OF_POWER

    @property
    def lowest_power_limit(self) -> float:
        return self.card.watts / 2

    @property
    def clock(self) -> int:
        return self.card.clock_khz // 1000

    @property
    def memory_clock(self) -> int:
        return self.card.memory_clock_khz // 1000


def nearby_processors() -> list[int]:
    """Every processor that the program may use is as near to each GPU as any other."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))
