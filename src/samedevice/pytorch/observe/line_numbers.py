"""A number for the user's line that is running, cheap enough to ask for at every copy and allocation."""

import threading
from types import FrameType

from samedevice.model.places import Place
from samedevice.pytorch import program_stack
from samedevice.runtime import stacks

_numbers: dict[tuple[str, int], int] = {}
_places: list[Place | None] = [None]
_numbering = threading.RLock()


def number_of(frame: FrameType | None) -> int:
    """The number of the innermost line of the user's, or else of the innermost line. Zero is no line."""
    frame = next(filter(stacks.is_users, stacks.outwards(frame)), frame)
    if frame is None:
        return 0
    key = (frame.f_code.co_filename, frame.f_lineno)
    if key not in _numbers:
        place = stacks.Position.of(frame).place
        with _numbering:
            _places.append(place)
            _numbers.setdefault(key, len(_places) - 1)
    return _numbers[key]


def current() -> int:
    return number_of(program_stack.innermost_frame())


def place(number: int) -> Place | None:
    return _places[number]
