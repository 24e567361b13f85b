"""The kind of GPU that this process has: its card, and so its type of device.

On real GPUs it stays the default card, and only the type is of use.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch

from samedevice.model import cards
from samedevice.model.cards import Card
from samedevice.model.devices import Device
from samedevice.pytorch.toolchain import RELEASE


class _Pretence(threading.local):
    card: Card | None = None


_card = cards.PYTORCH_DEFAULT
_pretence = _Pretence()


def use(offered: Card) -> None:
    global _card
    _card = offered


def card() -> Card:
    """The card that each of the GPUs is."""
    return _pretence.card or _card


@contextlib.contextmanager
def pretending_to_be(other: Card) -> Iterator[None]:
    """Within this thread, have the rules judge for another card of the same maker."""
    before, _pretence.card = _pretence.card, other
    try:
        yield
    finally:
        _pretence.card = before


def capability() -> tuple[int, int]:
    return card().capability


def is_apples() -> bool:
    return _card.is_apples


def title() -> str:
    """`CUDA` or `MPS`, for a sentence. It is the name of the dispatch key too."""
    return _card.device_type.upper()


def current() -> Device:
    """The GPU that a program gets if it gives no number."""
    return Device(_card.device_type)


def numbered(number: int) -> Device:
    return Device(_card.device_type, number)


def is_under_autocast() -> bool:
    """Whether the GPU's autocast is on. MPS has had one since 2.5."""
    if is_apples():
        return RELEASE >= (2, 5) and torch.is_autocast_enabled("mps")
    return torch.is_autocast_enabled()


def is_on_gpu(tensor: Any) -> bool:
    """Whether a tensor is on one of the GPUs."""
    return tensor.is_mps if _card.is_apples else tensor.is_cuda
