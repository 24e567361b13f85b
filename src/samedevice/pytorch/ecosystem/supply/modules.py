"""The modules that a program gets when it imports a library that we supply."""

import functools
import importlib
import opcode
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType, ModuleType
from typing import Any

from samedevice.model import libraries
from samedevice.model.codes import Code
from samedevice.model.libraries import Library
from samedevice.model.report import Note
from samedevice.pytorch.ecosystem.supply import availability, probes, stubs
from samedevice.runtime import stacks
from samedevice.runtime.journal import journal

_ECOSYSTEM = "samedevice.pytorch.ecosystem"
_LIBRARIES = {library.package: library for library in libraries.SUPPLIED}
_READING_A_NAME = ("IMPORT_FROM", "LOAD_ATTR", "LOAD_METHOD")
_MACHINERY = ("importlib", "_frozen_importlib", "pkgutil")


def find_spec(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """None leaves the name to Python, which finds the real module or says that there is none."""
    library = _LIBRARIES[name.partition(".")[0]]
    if availability.is_users_own(library):
        return None
    if name == library.package:
        is_given = availability.why_available(library) or _is_insisted_on(name, library)
    elif not isinstance(getattr(sys.modules.get(library.package), "__loader__", None), _Loader):
        is_given = False  # the program has put something of its own in the library's place
    elif name in _stand_in(library).MODULES:
        is_given = True
    else:  # the real library's Python works on top of ours
        is_given = not PathFinder.find_spec(name, path) and _is_insisted_on(name, None)
    if not is_given:
        return None
    real = PathFinder.find_spec(name, path)
    spec = ModuleSpec(name, _Loader(library), origin="samedevice", is_package=True)  # type: ignore[arg-type]
    spec.submodule_search_locations = list((real and real.submodule_search_locations) or ())
    return spec


def _stand_in(library: Library) -> ModuleType:
    return importlib.import_module(f"{_ECOSYSTEM}.{library.package}")


def _is_insisted_on(name: str, library: Library | None) -> bool:
    """Whether the module that is being looked for is to be imported, with no handler for its absence."""
    functions, asker = _route()
    only_looks = "_find_and_load" not in functions
    # `from package import name` tries a module first, and then reads the name from the package.
    if "_handle_fromlist" in functions:
        return False
    if not only_looks and not probes.would_survive(ModuleNotFoundError(name)):
        return True
    if library and asker and stacks.is_users(asker):
        probes.note_withheld(library)
    return False


def _route() -> tuple[list[str], FrameType | None]:
    """The functions of Python's import system that have led here, and the frame that called the first."""
    functions = []
    for frame in stacks.outwards(sys._getframe()):
        if str(frame.f_globals.get("__name__")).startswith(_MACHINERY):
            functions.append(frame.f_code.co_name)
        elif functions and not stacks.is_ours(frame):
            return functions, frame
    return functions, None


class _Loader:
    def __init__(self, library: Library) -> None:
        self._library = library

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        library, name = self._library, module.__name__
        if name == library.package:
            self._begin(module)
        stand_in = _stand_in(library)
        for file in stand_in.MODULES.get(name, ()):
            _export(importlib.import_module(f"{stand_in.__name__}.{file}"), module)
        vars(module)["__getattr__"] = functools.partial(_other_name, name)
        for submodule in stand_in.ALSO_IMPORTED.get(name, ()):
            importlib.import_module(f"{name}.{submodule}")

    def _begin(self, package: ModuleType) -> None:
        library = self._library
        importlib.import_module("torch")  # which starts the virtual GPUs
        availability.make_available(library)
        vars(package)["__version__"] = release = availability.release(library)
        message = (
            f"samedevice stood in for {library.name} {release}, since {availability.why_available(library)}"
        )
        journal.record_note(Note(Code.SUPPLIED_LIBRARY, message))
        # A class goes by the last of its modules, which is the library's own for it, in pickles too.
        stand_in = _stand_in(library)
        _homes.update(
            {
                f"{stand_in.__name__}.{file}": name
                for name, files in stand_in.MODULES.items()
                for file in files
            }
        )


_homes: dict[str, str] = {}  # for each of our files, the library's module that its classes belong to


def _export(source: ModuleType, module: ModuleType) -> None:
    for name in source.__all__:
        value = vars(module)[name] = getattr(source, name)
        if type(value) is type and value.__module__ == source.__name__:
            value.__module__ = _homes[source.__name__]


def _other_name(module: str, name: str) -> Any:
    """A stub for a name that we lack, unless the program only asks whether it is there."""
    error = AttributeError(f"module {module!r} has no attribute {name!r}")
    reader = sys._getframe(1)
    instruction = opcode.opname[reader.f_code.co_code[reader.f_lasti]]
    if name.startswith("__") or instruction not in _READING_A_NAME:
        raise error
    if probes.would_survive(ImportError(name) if instruction == "IMPORT_FROM" else error):
        raise error
    advice = "use torch's own operators in its place for this run"
    return stubs.stub(f"{module}.{name}", f"which is not among the parts that samedevice supplies; {advice}")
