"""What a program gets for `libnvidia-ml.so.1`: an object with a function for each name."""

import ctypes
import re
from collections.abc import Callable
from typing import Any

from samedevice.nvml import functions
from samedevice.nvml.c_values import Refused, Status, plain
from samedevice.runtime import limits

_VERSION_ENDING = re.compile(r"_v\d$")

_ERROR_STRINGS = {
    Status.SUCCESS: b"Success",
    Status.UNINITIALIZED: b"Uninitialized",
    Status.INVALID_ARGUMENT: b"Invalid Argument",
    Status.NOT_SUPPORTED: b"Not Supported",
    Status.NOT_FOUND: b"Not Found",
    Status.INSUFFICIENT_SIZE: b"Insufficient Size",
}


class _Users:
    """NVML is in use until it has been shut down as often as it was started."""

    count = 0

    def start(self, _flags: Any = 0) -> int:
        self.count += 1
        return int(Status.SUCCESS)

    def shut_down(self) -> int:
        if not self.count:
            return int(Status.UNINITIALIZED)
        self.count -= 1
        return int(Status.SUCCESS)


_users = _Users()

_WITHOUT_START: dict[str, Callable[..., Any]] = {
    "nvmlInit": _users.start,
    "nvmlInitWithFlags": _users.start,
    "nvmlShutdown": _users.shut_down,
    "nvmlErrorString": lambda status: _ERROR_STRINGS.get(plain(status), b"Unknown Error"),
}


class VirtualLibrary(ctypes.CDLL):
    def __getitem__(self, name: str) -> Any:
        """A function that we lack can be looked up. Only a call of it is a limit."""
        if not name.startswith("nvml"):
            raise AttributeError(f"{self._name}: undefined symbol: {name}")

        def call(*arguments: Any) -> Any:
            return _call(name, arguments)

        call.__name__ = name
        return call


def _call(name: str, arguments: tuple[Any, ...]) -> Any:
    unversioned = _VERSION_ENDING.sub("", name)
    if unversioned in _WITHOUT_START:
        return _WITHOUT_START[unversioned](*arguments)
    function = functions.named(name) or functions.named(unversioned)
    if function is None:
        raise limits.cannot_simulate(f"NVML's function {name}")
    if not _users.count:
        return int(Status.UNINITIALIZED)
    try:
        function(*arguments)
    except Refused as refused:
        return int(refused.status)
    return int(Status.SUCCESS)
