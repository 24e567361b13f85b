"""What the virtual GPU saw, as plain facts. Diagnosis makes the findings from them.

None holds a tensor or a frame, since the program may free its memory and go on.
"""

import enum
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

from samedevice.model.devices import Device
from samedevice.model.places import Place
from samedevice.runtime.attachments import Attachment
from samedevice.runtime.listeners import Listeners
from samedevice.runtime.stacks import Position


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


class StrayAccess(NamedTuple):
    """A Triton kernel has loaded or stored outside the tensor from which it got the address."""

    verb: str  # `reads` or `writes`
    parameter: str | None  # None if the kernel had the address as a number
    element: int  # the first that is outside, counted from the tensor's first
    elements: int  # from there to the end of its storage
    bad_lanes: int
    program: tuple[int, int, int]
    launched_at: list[Place]
    within_kernel: list[Place]


class OverwrittenOutput(NamedTuple):
    """A compiled function's result was used after its CUDA graph had taken the memory back."""

    stack: list[Place]
    made_at: Place | None
    overwritten_at: Place | None
    is_gradient: bool


class StaleGraphInput(NamedTuple):
    """A CUDA graph is replayed after the program has let go of one of its inputs."""

    name: str | None
    is_freed: bool
    stack: list[Position]
    captured_at: list[Position]
    new_made_at: list[Position]  # of the tensor that has the name now


class Overflow(NamedTuple):
    """A call's result was too large for float16. The numbers are those of the core that tracks origins."""

    function: str
    stack: int
    narrowed_at: int  # the site where its half precision began


@dataclass
class _Overflows:
    any_seen: bool = False
    latest_on_cpu: Overflow | None = None  # the latest whose infinity, or a NaN from it, has left the GPU


overflows = _Overflows()
# On the storage of a tensor that is not finite: the overflow in a 1-tuple, or None there for another reason.
_OVERFLOW: Attachment[tuple[Overflow | None]] = Attachment("overflow")


def mark_overflow(tensor: Any, overflow: Overflow | None) -> None:
    """Note why a tensor holds an infinity or a NaN."""
    _OVERFLOW.put(tensor.untyped_storage(), (overflow,))


def is_marked(tensor: Any) -> bool:
    return _OVERFLOW.of(tensor.untyped_storage()) is not None


def overflow_in(tensor: Any) -> Overflow | None:
    (overflow,) = _OVERFLOW.of(tensor.untyped_storage()) or (None,)
    return overflow


class LayoutChange(NamedTuple):
    """A result lies otherwise in the GPU's memory than it would in the CPU's."""

    made_at: Position  # the user's innermost expression
    shape: tuple[int, ...]
    cpu_strides: tuple[int, ...]
    gpu_strides: tuple[int, ...]


layout_changes: deque[LayoutChange] = deque(maxlen=256)  # the latest first

# These raise an error, and matter only if that comes to end something.
Raised = DeviceAssert | Shortage | OverwrittenOutput
# These raise nothing in the program, and are findings at once.
Silent = Race | StaleOptimizer | DroppedMessage | StaleGraphInput | StrayAccess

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
