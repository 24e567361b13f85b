"""How a report names a file."""

import contextlib
import os
from pathlib import Path

from samedevice.model import ownership


def file_name(file: str) -> str:
    """A path from the working folder, or for a library from its package."""
    return ownership.installed_name(file) or relative(file, working_folder()) or file


def relative(file: str, folder: Path) -> str | None:
    """`file` from `folder`, or None if it lies elsewhere or is only a label."""
    if not os.path.isabs(file):
        return None
    for resolve in (os.path.abspath, os.path.realpath):
        with contextlib.suppress(ValueError):  # not inside, or a name that no file can have
            return Path(resolve(file)).relative_to(resolve(folder)).as_posix()
    return None


def repository_root() -> Path:
    """The folder that code hosts count paths from."""
    if workspace := os.environ.get("GITHUB_WORKSPACE"):
        return Path(workspace)
    here = working_folder()
    return next((folder for folder in (here, *here.parents) if os.path.exists(folder / ".git")), here)


def working_folder() -> Path:
    """The current folder, or the root if the program has removed it."""
    try:
        return Path.cwd()
    except FileNotFoundError:
        return Path(os.sep)
