"""Finding the files to check."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from samedevice.errors import SetupError
from samedevice.runtime import debug

if TYPE_CHECKING:
    import pathspec

_ENDINGS = (".py", ".ipynb")
_NEVER_SOURCE = {"__pycache__", "node_modules", "site-packages"}


class _IgnoreFile(NamedTuple):
    """A file such as `.gitignore`. Lists of these are kept outermost first."""

    folder: Path  # the one that its patterns count from
    patterns: "pathspec.GitIgnoreSpec"


def source_files(paths: Iterable[str], excludes: Callable[[Path], bool]) -> list[str]:
    """The files named, and those in the folders named that git does not ignore, less the excluded ones."""
    found: list[str] = []
    for name in paths:
        path = Path(os.path.abspath(name))
        if path.is_dir():
            found += _walk(path, _ignore_files_above(path), excludes)
        elif path.is_file():
            found.append(str(path))
        else:
            raise SetupError(f"no such file or folder: {name}")
    return [file for file in dict.fromkeys(found) if not excludes(Path(file))]


def _walk(folder: Path, ignore_files: list[_IgnoreFile], excludes: Callable[[Path], bool]) -> Iterator[str]:
    ignore_files = ignore_files + _read_ignore_file(folder, ".gitignore")
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise SetupError(f"cannot read the folder {folder}: {error.strerror}") from None
    for entry in entries:
        path = Path(entry.path)
        if entry.is_dir(follow_symlinks=False):
            if not (_is_foreign(path) or excludes(path) or _is_ignored(path, ignore_files, is_folder=True)):
                yield from _walk(path, ignore_files, excludes)
        elif entry.name.endswith(_ENDINGS) and entry.is_file() and not _is_ignored(path, ignore_files):
            yield entry.path


def _is_foreign(folder: Path) -> bool:
    """Whether a folder is hidden, a cache or a virtual environment, and so is not the user's source."""
    if folder.name.startswith(".") or folder.name in _NEVER_SOURCE:
        return True
    return any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def _ignore_files_above(folder: Path) -> list[_IgnoreFile]:
    """Those between a folder and the root of its repository."""
    root = next((outer for outer in (folder, *folder.parents) if (outer / ".git").exists()), None)
    if root is None:
        return []
    found = _read_ignore_file(root, ".git/info/exclude")
    for outer in reversed(folder.parents):
        if outer.is_relative_to(root):
            found += _read_ignore_file(outer, ".gitignore")
    # An ignored folder that was asked for by name is checked all the same.
    outside = [ignore_file for ignore_file in found if ignore_file.folder != folder]
    return [] if _is_ignored(folder, outside, is_folder=True) else found


def _read_ignore_file(folder: Path, name: str) -> list[_IgnoreFile]:
    """The file as a list of one, or an empty list if there is none."""
    try:
        lines = (folder / name).read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
    except FileNotFoundError:
        return []
    except OSError as error:
        debug.show_error(f"read {folder / name}", error)
        return []
    import pathspec  # slow to import, and a commit hook names its files

    def is_valid(line: str) -> bool:
        try:
            pathspec.GitIgnoreSpec.from_lines([line])
        except ValueError as error:  # git skips such a pattern too
            debug.show_error(f"read a pattern of {folder / name}", error)
            return False
        return True

    return [_IgnoreFile(folder, pathspec.GitIgnoreSpec.from_lines(filter(is_valid, lines)))]


def _is_ignored(path: Path, ignore_files: list[_IgnoreFile], *, is_folder: bool = False) -> bool:
    """Whether git would ignore it. The innermost file with a pattern for it decides."""
    for folder, patterns in reversed(ignore_files):
        name = path.relative_to(folder).as_posix() + ("/" if is_folder else "")
        is_ignored = patterns.check_file(name).include
        if is_ignored is not None:
            return is_ignored
    return False
