"""Finding the files to check."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from samedevice.errors import SetupError

_ENDINGS = (".py", ".ipynb")
_NEVER_SOURCE = {"__pycache__", "node_modules", "site-packages"}
_Rules = list[tuple[Path, Any]]  # each ignore file's folder and patterns, outermost first


def source_files(paths: Iterable[str], excludes: Callable[[Path], bool]) -> list[str]:
    """The files named, and those in the folders named that git does not ignore, less the excluded ones."""
    found: list[str] = []
    for name in paths:
        path = Path(os.path.abspath(name))
        if path.is_dir():
            found += _walk(path, _inherited_rules(path), excludes)
        elif path.is_file():
            found.append(str(path))
        else:
            raise SetupError(f"no such file or folder: {name}")
    return [each for each in dict.fromkeys(found) if not excludes(Path(each))]


def _walk(folder: Path, rules: _Rules, excludes: Callable[[Path], bool]) -> Iterator[str]:
    rules = rules + _read_rules(folder, ".gitignore")
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise SetupError(f"cannot read the folder {folder}: {error.strerror}") from None
    for entry in entries:
        path = Path(entry.path)
        if entry.is_dir(follow_symlinks=False):
            foreign = entry.name.startswith(".") or entry.name in _NEVER_SOURCE or _is_environment(entry.path)
            if not (foreign or excludes(path) or _is_ignored(path, "/", rules)):
                yield from _walk(path, rules, excludes)
        elif entry.name.endswith(_ENDINGS) and entry.is_file() and not _is_ignored(path, "", rules):
            yield entry.path


def _is_environment(folder: str) -> bool:
    return any(os.path.exists(os.path.join(folder, mark)) for mark in ("pyvenv.cfg", "conda-meta"))


def _inherited_rules(folder: Path) -> _Rules:
    root = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
    if root is None:
        return []
    above = [each for each in reversed(folder.parents) if each.is_relative_to(root)]
    rules = _read_rules(root, ".git/info/exclude") + [
        r for each in above for r in _read_rules(each, ".gitignore")
    ]
    # An ignored folder that was asked for by name is checked all the same.
    return [] if _is_ignored(folder, "/", [each for each in rules if each[0] != folder]) else rules


def _read_rules(folder: Path, name: str) -> _Rules:
    try:
        lines = (folder / name).read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
    except OSError:
        return []
    import pathspec  # slow to import, and a commit hook names its files

    def is_valid(line: str) -> bool:
        try:
            pathspec.GitIgnoreSpec.from_lines([line])
        except ValueError:
            return False  # git skips such a pattern too
        return True

    return [(folder, pathspec.GitIgnoreSpec.from_lines(filter(is_valid, lines)))]


def _is_ignored(path: Path, ending: str, rules: _Rules) -> bool:
    verdicts = (
        spec.check_file(path.relative_to(base).as_posix() + ending).include for base, spec in reversed(rules)
    )
    return next((verdict for verdict in verdicts if verdict is not None), False)
