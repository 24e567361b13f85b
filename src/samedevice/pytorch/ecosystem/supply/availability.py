"""Whether a library counts as installed, and in which release."""

import functools
import os
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from samedevice import variables
from samedevice.model import ownership
from samedevice.model.libraries import Library
from samedevice.runtime.membership import membership

# Each library that the program has been given, with the modules that were loaded while it was missing.
_given: dict[Library, set[str]] = {}


def why_available(library: Library) -> str | None:
    """Why the program has the library, in words that follow "since". None if it does not have it."""
    if installed(library):
        return "the installed one's kernels need a real GPU"
    if library.name in _releases(membership.settings.supply or []):
        return "the `supply` setting names it"
    if _declared(library) is not None:
        return "the project depends on it"
    if library in _given or library.name in _inherited():
        return "the program insists on it"
    return None


def make_available(library: Library) -> None:
    """From now on the library counts as installed, here and in new children."""
    if library in _given:
        return
    _given[library] = set() if why_available(library) else set(sys.modules)
    releases = _inherited() | {library.name: release(library)}
    os.environ[variables.SUPPLIED] = ",".join(f"{name}=={number}" for name, number in releases.items())


def take_uninformed(library: Library, module: str) -> bool:
    """Whether a module may have been told that the library is missing. It is true only once."""
    uninformed = _given.get(library, set())
    was_told = module in uninformed
    uninformed.discard(module)
    return was_told


def release(library: Library) -> str:
    if installed(library):
        import importlib.metadata

        for distribution in importlib.metadata.distributions(name=library.name):
            return distribution.version
    chosen = _releases(membership.settings.supply or []).get(library.name)
    return chosen or _inherited().get(library.name) or _declared(library) or library.release


def release_numbers(library: Library) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", release(library))[:3]))


def installed(library: Library) -> ModuleSpec | None:
    """The real library, if this Python has it."""
    spec = PathFinder.find_spec(library.package)
    return spec if spec and spec.origin else None


def is_users_own(library: Library) -> bool:
    """Whether the project has a module of that name, which is then left alone."""
    spec = installed(library)
    return bool(spec and spec.origin and ownership.is_users(spec.origin))


def _inherited() -> dict[str, str]:
    return _releases(os.environ.get(variables.SUPPLIED, "").split(","))


def _releases(requirements: list[str]) -> dict[str, str]:
    return {text.partition("==")[0]: text.partition("==")[2] for text in requirements if text}


@functools.cache
def _declared(library: Library) -> str | None:
    from samedevice.config import dependencies

    return dependencies.release_declared(library.name, _project_folders())


def _project_folders() -> list[Path]:
    """The main script's folder and the working folder, each with those above it within the project."""
    root = Path(membership.settings.project_root or os.curdir).resolve()
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    starts = [Path(script).resolve().parent] if script and ownership.is_users(script) else []
    above = [folder for start in (*starts, Path.cwd()) for folder in (start, *start.parents)]
    return list(dict.fromkeys([*starts, *(folder for folder in above if folder.is_relative_to(root)), root]))
