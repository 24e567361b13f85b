"""Giving a program that loads NVML through ctypes the virtual library, as all of Python's bindings do."""

import ctypes
import os
from typing import Any

from samedevice.runtime import patches

_NAMES = ("libnvidia-ml.so", "libnvidia-ml.so.1")


def install() -> None:
    load = ctypes.CDLL.__init__

    @patches.wrapping(ctypes.CDLL, "__init__", "NVML must describe the virtual cards")
    def load_or_stand_in(self: Any, name: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(name, str | bytes | os.PathLike) and os.path.basename(os.fsdecode(name)) in _NAMES:
            from samedevice.nvml.library import VirtualLibrary

            self.__class__, self._name = VirtualLibrary, name
            return
        try:
            load(self, name, *args, **kwargs)
        except OSError as error:
            patches.hide_own_frame(error)
            raise
