"""The filter that makes the kernel stop a program at the system calls that the supervisor must see."""

import ctypes
import errno
import struct
from collections.abc import Collection

from samedevice.runner.scratch import linux

_SET_SECCOMP, _FILTER_MODE, _SET_NO_NEW_PRIVILEGES = 22, 2, 38  # for `prctl`

# The filter is a classic BPF program. It reads these offsets of a call's description.
_NUMBER, _PROCESSOR, _FOURTH_ARGUMENT = 0, 4, 40
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _STOP, _PRETEND_MISSING = 0x7FFF0000, 0x7FF00000, 0x00050000 | errno.ENOSYS

# Other ways to a file. A program takes them to be missing from an older kernel, and falls back on the usual.
_IO_URING_SETUP, _OPENAT2 = 425, 437
_FIRST_UNKNOWN_CALL = 452  # from Linux 6.6 on

_EMPTY_PATH = 0x1000  # AT_EMPTY_PATH


def give_up_new_privileges() -> None:
    """The kernel's condition for letting a process without privileges confine itself."""
    linux.call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)


def stop_at(numbers: Collection[int], processor: linux.Processor) -> None:
    """From now on, this process and its children stop at these calls. Without a tracer, the calls fail."""
    program = [
        _instruction(_LOAD, _PROCESSOR),
        _instruction(_IF_EQUAL, processor.audit_code, skip_if_true=1),
        _instruction(_RETURN, _PRETEND_MISSING),  # a 32-bit program numbers its calls otherwise
        _instruction(_LOAD, _NUMBER),
        *_return_if(_IF_AT_LEAST, _FIRST_UNKNOWN_CALL, _PRETEND_MISSING),
        *_return_if(_IF_EQUAL, _IO_URING_SETUP, _PRETEND_MISSING),
        *_return_if(_IF_EQUAL, _OPENAT2, _PRETEND_MISSING),
        # Some releases of the C library make `fstat` this way. It names no file, and comes with every import.
        _instruction(_IF_EQUAL, processor.newfstatat, skip_if_false=4),
        _instruction(_LOAD, _FOURTH_ARGUMENT),
        *_return_if(_IF_EQUAL, _EMPTY_PATH, _ALLOW),
        _instruction(_LOAD, _NUMBER),
    ]
    for number in numbers:
        program += _return_if(_IF_EQUAL, number, _STOP)
    program.append(_instruction(_RETURN, _ALLOW))

    code = ctypes.create_string_buffer(b"".join(program))
    description = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))
    linux.call("prctl", _SET_SECCOMP, _FILTER_MODE, ctypes.addressof(description), 0, 0)


def _return_if(comparison: int, operand: int, verdict: int) -> list[bytes]:
    return [_instruction(comparison, operand, skip_if_false=1), _instruction(_RETURN, verdict)]


def _instruction(operation: int, operand: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", operation, skip_if_true, skip_if_false, operand)
