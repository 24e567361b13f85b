"""Sparing `inspect` a search of the disk, which is slow on the scratch file system.

To find a frame's module, it resolves the path of every module that is loaded. Torch asks for that whenever an
operator is defined, and that makes a third of the system calls of its imports.
"""

import sys
from types import FrameType, ModuleType
from typing import Any

from samedevice.runtime import patches
from samedevice.runtime.import_hooks import after_import


def install() -> None:
    after_import("inspect", _ask_the_frame)


def _ask_the_frame(inspect: ModuleType) -> None:
    search = inspect.getmodule

    @patches.wrapping(inspect, "getmodule", "a frame knows its module, and searching for it is slow")
    def get_module(object: Any, *args: Any, **kwargs: Any) -> Any:
        if type(object) is FrameType:
            module = sys.modules.get(object.f_globals.get("__name__", ""))
            if type(module) is ModuleType and vars(module).get("__file__") == object.f_code.co_filename:
                return module
        return search(object, *args, **kwargs)
