"""The cards that a run can be given, and finding one by its name."""

import re
from collections.abc import Iterable

from samedevice.model.cards import Card

_KIB, _MIB, _GIB = 2**10, 2**20, 2**30

# The memory is what CUDA lets programs have, which is less than the nominal size and varies with the driver.
_NVIDIA = """
    label      name                      capability  MiB     SMs  L2 MiB  MHz   memory MHz  bus bits  watts
    P100       Tesla P100-PCIE-16GB      6.0         16269   56   4       1328  715         4096      250
    V100       Tesla V100-SXM2-16GB      7.0         16144   80   6       1530  877         4096      300
    T4         Tesla T4                  7.5         15095   40   4       1590  5001        256       70
    A100-40GB  NVIDIA A100-SXM4-40GB     8.0         40506   108  40      1410  1215        5120      400
    A100-80GB  NVIDIA A100-SXM4-80GB     8.0         81153   108  40      1410  1593        5120      400
    A10G       NVIDIA A10G               8.6         22598   80   6       1710  6251        384       300
    RTX-3090   NVIDIA GeForce RTX 3090   8.6         24260   82   6       1695  9751        384       350
    L4         NVIDIA L4                 8.9         22692   58   48      2040  6251        192       72
    RTX-4090   NVIDIA GeForce RTX 4090   8.9         24210   128  72      2520  10501       384       450
    H100       NVIDIA H100 80GB HBM3     9.0         81079   132  50      1980  2619        5120      700
    H200       NVIDIA H200               9.0         143156  132  60      1980  3201        6144      700
    B200       NVIDIA B200               10.0        182632  148  126     1965  3996        7680      1000
    RTX-5090   NVIDIA GeForce RTX 5090   12.0        32109   170  96      2407  14001       512       575
"""

# A multiprocessor's most threads and its shared memory in KiB, by the first capability that has them.
_MULTIPROCESSORS = {
    (0, 0): (2048, 64),
    (7, 0): (2048, 96),
    (7, 5): (1024, 64),
    (8, 0): (2048, 164),
    (8, 6): (1536, 100),
    (9, 0): (2048, 228),
    (12, 0): (1536, 100),
}

_OTHER_NAMES = {"A100-40GB": ["A100"], "mps": ["Mac"]}
_WORDS_OF_MAKERS = re.compile(r"^(?:nvidia|tesla|geforce|rtx|apple)+(?=.)")


def with_capability(card: Card, capability: tuple[int, int]) -> Card:
    """The card, with a capability and the kind of multiprocessor that goes with it."""
    threads, shared_kib = _MULTIPROCESSORS[max(first for first in _MULTIPROCESSORS if first <= capability)]
    return card._replace(
        capability=capability,
        threads_per_multiprocessor=threads,
        shared_memory_per_multiprocessor=shared_kib * _KIB,
    )


def _from_row(row: str) -> Card:
    label, name, capability, *numbers = re.split(r"\s{2,}", row.strip())
    memory, multiprocessors, l2_cache, clock, memory_clock, bus_bits, watts = map(int, numbers)
    major, minor = map(int, capability.split("."))
    card = Card(
        label,
        name,
        memory=memory * _MIB,
        multiprocessors=multiprocessors,
        l2_cache=l2_cache * _MIB,
        clock_khz=clock * 1000,
        memory_clock_khz=memory_clock * 1000,
        memory_bus_bits=bus_bits,
        watts=watts,
    )
    return with_capability(card, (major, minor))


NVIDIA = tuple(map(_from_row, _NVIDIA.strip().splitlines()[1:]))
# A common Mac. Its memory is the machine's, and its multiprocessors are the GPU's cores.
APPLE = Card("mps", "Apple M2", memory=16 * _GIB, multiprocessors=10, device_type="mps")
BUILT_IN = (*NVIDIA, APPLE)


def plain(name: str) -> str:
    """A name without what people write differently: case, spaces, dashes, the maker and the unit."""
    letters = re.sub(r"[\W_]+", "", name.casefold())
    return re.sub(r"(?<=\d)gi?b$", "", _WORDS_OF_MAKERS.sub("", letters))


def _names_of(card: Card) -> list[str]:
    nominal_size = f"{card.label} {-(-card.memory // (8 * _GIB)) * 8}GB"  # as in `T4 16GB`
    return [card.label, card.name, nominal_size, *_OTHER_NAMES.get(card.label, ())]


def find(name: str, cards: Iterable[Card]) -> Card | None:
    """The first of the cards that has this label, or else the first that is also known by it."""
    wanted, cards = plain(name), list(cards)
    by_label = (card for card in cards if plain(card.label) == wanted)
    by_other_name = (card for card in cards if wanted in map(plain, _names_of(card)))
    return next(by_label, None) or next(by_other_name, None)


def nearest(name: str, cards: Iterable[Card]) -> list[str]:
    """The labels of up to three cards whose names are most like this one."""
    import difflib

    labels = {plain(card.label): card.label for card in cards}
    return [labels[match] for match in difflib.get_close_matches(plain(name), labels, n=3, cutoff=0.4)]
