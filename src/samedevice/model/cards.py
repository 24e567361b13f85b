"""The graphics cards that virtual GPUs present themselves as, and which of a machine's are visible."""

import re
from typing import NamedTuple

MAX_GPUS = 16
DEFAULT_LABEL = "default"  # of the card that a run offers if none is chosen

# The first compute capability of the generations that rules ask about.
VOLTA, AMPERE, ADA, HOPPER, BLACKWELL = (7, 0), (8, 0), (8, 9), (9, 0), (10, 0)

_KIB, _MIB, _GIB = 2**10, 2**20, 2**30


class Card(NamedTuple):
    """What a framework reports about a GPU. Sizes are in bytes."""

    label: str  # what `--card` takes
    name: str
    memory: int
    multiprocessors: int
    device_type: str = "cuda"  # as PyTorch names it
    # Only NVIDIA's cards have the rest.
    capability: tuple[int, int] = (0, 0)
    threads_per_multiprocessor: int = 0
    shared_memory_per_multiprocessor: int = 0
    l2_cache: int = 0
    clock_khz: int = 0
    memory_clock_khz: int = 0
    memory_bus_bits: int = 0
    watts: int = 0  # the most that it may draw
    architectures: str | None = None  # of the torch on its machine, if that is not the one installed here

    @property
    def is_apples(self) -> bool:
        return self.device_type == "mps"

    @property
    def shared_memory_per_block(self) -> int:
        """The most that a kernel can ask for."""
        if self.capability < VOLTA:
            return 48 * _KIB
        return self.shared_memory_per_multiprocessor - (_KIB if self.capability >= AMPERE else 0)


# A current data-centre card, like an H100, so that programs take their modern paths.
PYTORCH_DEFAULT = Card(
    label=DEFAULT_LABEL,
    name="samedevice virtual GPU",
    capability=(9, 0),
    memory=80 * _GIB,
    multiprocessors=132,
    threads_per_multiprocessor=2048,
    shared_memory_per_multiprocessor=228 * _KIB,
    l2_cache=50 * _MIB,
    clock_khz=1_980_000,
    memory_clock_khz=2_619_000,
    memory_bus_bits=5120,
    watts=700,
)

# Like an A100 with less memory. TensorFlow shows programs only the name, the capability and the memory.
TENSORFLOW_DEFAULT = Card(
    label=DEFAULT_LABEL,
    name="samedevice virtual GPU",
    capability=(8, 0),
    memory=16 * _GIB,
    multiprocessors=108,
    threads_per_multiprocessor=2048,
    shared_memory_per_multiprocessor=164 * _KIB,
    l2_cache=40 * _MIB,
    clock_khz=1_410_000,
    memory_clock_khz=1_215_000,
    memory_bus_bits=5120,
    watts=400,
)


# By the first compute capability of each.
_ARCHITECTURES = {
    (0, 0): "Kepler",
    (5, 0): "Maxwell",
    (6, 0): "Pascal",
    VOLTA: "Volta",
    (7, 5): "Turing",
    AMPERE: "Ampere",
    ADA: "Ada Lovelace",
    HOPPER: "Hopper",
    BLACKWELL: "Blackwell",
}


def architecture_of(card: Card) -> str:
    if card.is_apples:
        return "Apple silicon"
    return _ARCHITECTURES[max(first for first in _ARCHITECTURES if first <= card.capability)]


def version(capability: tuple[int, int]) -> str:
    """A compute capability as it is written: `7.5`."""
    return "{}.{}".format(*capability)


def bus_of(gpu: int) -> int:
    """The PCI bus of the machine's GPU with that number."""
    return gpu + 1


def uuid_of(gpu: int) -> str:
    """The UUID of the machine's GPU with that number."""
    return f"5a3ede71-ce00-4000-8000-{gpu:012x}"


def visible_gpus(installed: int, cuda_visible_devices: str | None) -> list[int]:
    """Which of the machine's GPUs a program sees, in the order that it sees them.

    As in CUDA, the list ends at the first entry that names no GPU, and naming one twice hides them all.
    """
    if cuda_visible_devices is None:
        return list(range(installed))
    visible: list[int] = []
    for entry in cuda_visible_devices.split(","):
        gpu = _named_gpu(entry.strip(), installed)
        if gpu is None:
            break
        if gpu in visible:
            return []
        visible.append(gpu)
    return visible


def _named_gpu(entry: str, installed: int) -> int | None:
    """The GPU that an entry names: by the number that it starts with, or by enough of its UUID."""
    if number := re.match(r"\+?[0-9]{1,9}", entry):
        return int(number[0]) if int(number[0]) < installed else None
    if not entry.startswith("GPU-"):
        return None
    matches = [gpu for gpu in range(installed) if f"GPU-{uuid_of(gpu)}".startswith(entry)]
    return matches[0] if len(matches) == 1 else None
