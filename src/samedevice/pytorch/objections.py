"""What a library that we supply, such as flash-attn, refuses in a call, and the way from there to diagnosis.

The real library checks its arguments in compiled code. Ours are Python, and so know which argument is at
fault, and why. An *objection* keeps that beside the library's own error, so no wording has to be read.
"""

import enum
import os
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

_ECOSYSTEM = os.path.join(os.path.dirname(__file__), "ecosystem")
_LIBRARY_FOLDERS = tuple(os.path.join(_ECOSYSTEM, name, "") for name in ("flash_attn", "xformers"))


class Ground(enum.Enum):
    DEVICE = enum.auto()
    DTYPE = enum.auto()
    OPTIONS = enum.auto()  # a size, a layout or an option for which the library has no kernel
    NONSENSE = enum.auto()  # arguments that do not fit together, so that there is no result to go on with


class Objection(NamedTuple):
    ground: Ground
    parameters: tuple[str, ...]  # the one at fault comes first
    message: str  # the library's own
    error_class: type[Exception] = RuntimeError
    gist: str | None = None  # for a message whose first line does not give the reason


class RefusedCall(NamedTuple):
    function: str
    objection: Objection
    tensors: dict[str, Any]  # by parameter


# Each is shown the error, its call and the caller, and answers whether the call shall go on all the same.
hearers: list[Callable[[Exception, RefusedCall, FrameType], bool]] = []


def is_library_code(frame: FrameType) -> bool:
    """Whether a frame of ours stands for a library's, so that its calls into torch are the program's."""
    return frame.f_code.co_filename.startswith(_LIBRARY_FOLDERS)
