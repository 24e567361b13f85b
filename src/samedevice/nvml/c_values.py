"""Reading and writing the arguments that a caller has prepared for a C function of NVML."""

import ctypes
import enum
from typing import Any


class Status(enum.IntEnum):
    SUCCESS = 0
    UNINITIALIZED = 1
    INVALID_ARGUMENT = 2
    NOT_SUPPORTED = 3
    NOT_FOUND = 6
    INSUFFICIENT_SIZE = 7


class Refused(Exception):
    """The function is to return this status."""

    def __init__(self, status: Status) -> None:
        super().__init__(status)
        self.status = status


def plain(argument: Any) -> Any:
    """A number or a string, be it Python's or of ctypes."""
    return getattr(argument, "value", argument)


def target(pointer: Any) -> Any:
    """What a pointer argument points to. An array is passed as itself."""
    if pointer is None:
        raise Refused(Status.INVALID_ARGUMENT)
    if isinstance(pointer, ctypes._Pointer):
        return pointer.contents
    return getattr(pointer, "_obj", pointer)  # as `byref` keeps it


def put_number(pointer: Any, number: int) -> None:
    target(pointer).value = number


def put_text(buffer: Any, capacity: Any, text: str) -> None:
    encoded = text.encode() + b"\0"
    if len(encoded) > plain(capacity):
        raise Refused(Status.INSUFFICIENT_SIZE)
    ctypes.memmove(buffer, encoded, len(encoded))


def put_fields(pointer: Any, *values: int | bytes | None) -> None:
    """Fill a structure in order, since bindings differ in its fields' names and number. None skips one."""
    structure = target(pointer)
    for (name, *_), value in zip(structure._fields_, values, strict=False):
        if value is not None:
            setattr(structure, name, value)


def items(array: Any) -> Any:
    """Something that gives the items of an array argument by their index."""
    return array if isinstance(array, ctypes._Pointer) else target(array)
