"""Which of the user's lines is running, cheaply enough to ask at every copy and allocation."""

import sys
import threading
from collections.abc import Iterator
from types import FrameType

import torch

from samedevice.model import ownership
from samedevice.model.places import Place
from samedevice.runtime import stacks

_RUN_BACKWARD = torch.autograd.graph._engine_run_backward.__code__
_CALL_MODULE = torch.nn.Module._call_impl.__code__

_numbers: dict[tuple[str, int], int] = {}
_places: list[Place | None] = [None]
_numbering = threading.RLock()


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def is_users(frame: FrameType) -> bool:
    return ownership.is_users(frame.f_code.co_filename)


def calls_module(frame: FrameType) -> bool:
    return frame.f_code is _CALL_MODULE


def program_frame() -> FrameType | None:
    """The program's innermost frame. Autograd's threads have none, and work for a caller of `backward`."""
    for frame in outwards(sys._getframe(1)):
        if not ownership.is_ours(frame.f_code.co_filename):
            return frame
    return next((each for each in sys._current_frames().values() if each.f_code is _RUN_BACKWARD), None)


def number_of(frame: FrameType | None) -> int:
    """A number for the innermost line of the user's, or else the innermost line. Zero is no line."""
    frame = next(filter(is_users, outwards(frame)), frame)
    if frame is None:
        return 0
    key = (frame.f_code.co_filename, frame.f_lineno)
    if key not in _numbers:
        place = stacks.Position(frame.f_code, frame.f_lasti).place
        with _numbering:
            _places.append(place)
            _numbers.setdefault(key, len(_places) - 1)
    return _numbers[key]


def current() -> int:
    return number_of(program_frame())


def stack() -> list[Place]:
    frame = program_frame()
    return stacks.places_of(stacks.frames_around(frame)) if frame else []


def place(number: int) -> Place | None:
    return _places[number]
