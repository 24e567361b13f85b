"""The parts of Linux that Python does not wrap, and how they differ between processors."""

import ctypes
import os
from typing import NamedTuple

_libc = ctypes.CDLL(None, use_errno=True)


class Processor(NamedTuple):
    """A register is given by its index among those that `ptrace` reads."""

    audit_code: int  # how a seccomp filter knows it
    register_count: int
    call_number: int
    arguments: tuple[int, ...]
    result: int
    stack_pointer: int
    lseek: int  # the numbers of these system calls
    newfstatat: int


X86_64 = Processor(
    audit_code=0xC000003E,
    register_count=27,
    call_number=15,
    arguments=(14, 13, 12, 7, 9, 8),
    result=10,
    stack_pointer=19,
    lseek=8,
    newfstatat=262,
)
ARM_64 = Processor(
    audit_code=0xC00000B7,
    register_count=34,
    call_number=8,
    arguments=(0, 1, 2, 3, 4, 5),
    result=0,
    stack_pointer=31,
    lseek=62,
    newfstatat=79,
)

_PROCESSORS = {"x86_64": X86_64, "aarch64": ARM_64}


def processor() -> Processor | None:
    """This machine's, if it runs Linux on one that we know."""
    system = os.uname()
    is_64_bit = ctypes.sizeof(ctypes.c_void_p) == 8
    return _PROCESSORS.get(system.machine) if system.sysname == "Linux" and is_64_bit else None


def call(function: str, *arguments: int) -> int:
    """Call a function of the C library with integers and addresses. Raises `OSError` if it fails."""
    result = getattr(_libc, function)(*map(ctypes.c_long, arguments))
    if result == -1:
        raise error(ctypes.get_errno())
    return result


def error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
