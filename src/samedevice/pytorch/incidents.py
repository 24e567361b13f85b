"""What the virtual GPU saw, as plain facts. Diagnosis makes the findings from them.

None holds a tensor or a frame, since the program may free its memory and go on.
"""

import enum
from collections import deque
from typing import NamedTuple

from samedevice.model.devices import Device
from samedevice.model.places import Place
from samedevice.runtime.listeners import Listeners


class DeviceAssert(NamedTuple):
    """A kernel was given a value on which CUDA's asserts."""

    operator: str
    complaint: str
    stack: list[Place]
    is_bad_index: bool = False
    bad_values: int = 1
    all_values: int = 1


class HeldMemory(NamedTuple):
    """The bytes that the tensors made by one line hold."""

    place: Place | None
    size: int


class Growth(NamedTuple):
    """A line that holds more each time that it runs."""

    place: Place | None
    rises: int
    size: int


class Shortage(NamedTuple):
    """A GPU at the moment that it was full."""

    gpu: int
    requested: int
    allocated: int
    capacity: int
    stack: list[Place]
    held: list[HeldMemory]  # the largest first
    growth: Growth | None


class EarlyUse(enum.Enum):
    """How a program used pinned memory before it had waited for a copy."""

    READ = enum.auto()
    WRITE = enum.auto()
    READ_ON_OTHER_STREAM = enum.auto()
    WRITE_ON_OTHER_STREAM = enum.auto()
    HANDED_TO_NUMPY = enum.auto()
    WRITE_THROUGH_NUMPY = enum.auto()


class Race(NamedTuple):
    use: EarlyUse
    stack: list[Place]
    copied_at: Place | None
    gpu: int
    is_download: bool


class StaleOptimizer(NamedTuple):
    """An optimizer steps a tensor that the program has replaced with a copy."""

    optimizer_class: str
    shape: list[int]
    original_device: Device
    copy_device: Device
    copy_gets_gradients: bool  # or else it passes them back, and keeps its old values
    copied_at: Place | None
    stack: list[Place]


class DroppedMessage(NamedTuple):
    """A queue's thread could not send a GPU tensor. It only prints the error, and the program goes on."""

    error_class: str
    error_message: str
    queued_at: list[Place]


# These raise an error, and matter only if that comes to end something.
Raised = DeviceAssert | Shortage
# These raise nothing in the program, and are findings at once.
Silent = Race | StaleOptimizer | DroppedMessage

on_silent: Listeners[[Silent]] = Listeners()

_recent: deque[tuple[str, Raised]] = deque(maxlen=64)


def remember(error: Exception, incident: Raised) -> None:
    """Keep the facts behind an error that is about to be raised."""
    _recent.appendleft((str(error), incident))


def behind(error: BaseException) -> Raised | None:
    """The facts behind an error. It is known by its text, as DataParallel and TorchScript pass on no more."""
    if not isinstance(error, RuntimeError):
        return None
    message = str(error)
    return next((incident for text, incident in tuple(_recent) if text in message), None)
