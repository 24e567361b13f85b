"""The graphics cards that virtual GPUs present themselves as, and which of a machine's are visible."""

import re
from typing import NamedTuple

MAX_GPUS = 16

_KIB, _MIB, _GIB = 2**10, 2**20, 2**30


class Card(NamedTuple):
    """What a framework reports about a GPU. Sizes are in bytes."""

    name: str
    capability: tuple[int, int]
    memory: int
    multiprocessors: int
    threads_per_multiprocessor: int
    shared_memory_per_multiprocessor: int
    l2_cache: int
    clock_khz: int
    memory_clock_khz: int
    memory_bus_bits: int
    watts: int  # the most that it may draw


# A current data-centre card, like an H100, so that programs take their modern paths.
PYTORCH_DEFAULT = Card(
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
    (6, 0): "Pascal",
    (7, 0): "Volta",
    (7, 5): "Turing",
    (8, 0): "Ampere",
    (8, 9): "Ada Lovelace",
    (9, 0): "Hopper",
    (10, 0): "Blackwell",
}


def architecture_of(card: Card) -> str:
    return _ARCHITECTURES[max(first for first in _ARCHITECTURES if first <= card.capability)]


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
