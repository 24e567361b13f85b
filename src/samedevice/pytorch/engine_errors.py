"""The errors that have lately left the virtual GPU, and whether it meant them.

A *refusal* is raised on purpose, because CUDA raises it. Any other comes from the CPU's kernel or from a
stand-in, and so is either the program's on every machine, or a fault of ours.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import torch


class EngineError(NamedTuple):
    first_line: str
    is_refusal: bool
    autograd_node: int | None  # the sequence number of the one whose backward pass it is about


_recent: deque[EngineError] = deque(maxlen=32)

# Each is shown a refusal that the engine could do without, and answers whether it shall.
waivers: list[Callable[[Exception], bool]] = []


def refusal(error: Exception, autograd_node: int | None = None) -> Exception:
    """Note that the GPU raises this error, and return it. By default it is about the node that is running."""
    _note(str(error), True, autograd_node)
    return error


def refuse_unless_waived(error: Exception, autograd_node: int | None = None) -> None:
    """Raise a refusal after which the call could go on all the same."""
    refusal(error, autograd_node)
    if not any(waives(error) for waives in waivers):
        raise error


def note_kernel_failure(message: str) -> None:
    _note(message, False, None)


def _note(message: str, is_refusal: bool, autograd_node: int | None) -> None:
    if autograd_node is None and (running := torch._C._current_autograd_node()) is not None:
        autograd_node = running._sequence_nr()
    if first_line := message.partition("\n")[0]:
        _recent.appendleft(EngineError(first_line, is_refusal, autograd_node))


def behind(message: str) -> EngineError | None:
    """The record of an error. It is known by its text, which is all that C++ passes on."""
    found = [error for error in tuple(_recent) if error.first_line in message]
    return max(found, key=lambda error: error.is_refusal, default=None)
