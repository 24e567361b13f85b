"""Whether a project says that it depends on a library. An optional extra does not count.

These files are other tools', so one that cannot be read says nothing.
"""

import ast
import configparser
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from samedevice.model.libraries import RELEASE

_UNREADABLE = (
    OSError,
    ValueError,
    SyntaxError,
    TypeError,
    AttributeError,
    RecursionError,
    configparser.Error,
)


def release_declared(name: str, folders: Iterable[Path]) -> str | None:
    """The release to which the folders' files pin a library, "" if they take several, or else None."""
    spelling = "[-_.]".join(map(re.escape, name.split("-")))
    repository = spelling.replace("attn", "(?:attn|attention)")
    # A requirement starts with the name, or is the address of a wheel or a repository.
    names_it = re.compile(
        rf"^{spelling}(?![\w.-])|/{spelling}-\d[^/]*\.whl|(#egg=|/){repository}(\.git)?($|[@&\s])",
        re.I,
    )
    pin = re.compile(rf"{spelling}(?:\[.*?\])?\s*(?:-|={{1,3}}|~=|<=)\s*({RELEASE})", re.I)
    found = [line for folder in folders for line in _requirements_in(folder) if names_it.search(line)]
    pins = (match[1] for match in map(pin.search, found) if match)
    return next(pins, "") if found else None


def _requirements_in(folder: Path) -> Iterator[str]:
    for pattern, read in _READERS.items():
        for file in sorted(folder.glob(pattern)):
            try:
                yield from [line.strip() for line in read(file.read_text(encoding="utf-8-sig"))]
            except _UNREADABLE:
                continue


def _lines(text: str) -> list[str]:
    return [re.sub(r"(^|\s)#.*", "", line) for line in text.splitlines()]


def _conda_items(text: str) -> list[str]:
    items = (line.strip() for line in _lines(text))
    return [item[1:].strip(" \"'").rpartition("::")[2] for item in items if item.startswith("-")]


def _toml(text: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    return tomllib.loads(text)


def _by_name(table: dict[str, Any]) -> Iterator[str]:
    """Poetry's and Pipenv's form, in which a bare release is a pin."""
    for name, wanted in table.items():
        details = wanted if isinstance(wanted, dict) else {"version": wanted}
        if not details.get("optional"):
            yield f"{name}=={str(details.get('version', '')).removeprefix('==')}"


def _pyproject(text: str) -> list[str]:
    table = _toml(text)
    poetry = table.get("tool", {}).get("poetry", {}).get("dependencies", {})
    return [*table.get("project", {}).get("dependencies", []), *_by_name(poetry)]


def _setup_cfg(text: str) -> list[str]:
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text)
    return _lines(parser.get("options", "install_requires", fallback=""))


def _setup_py(text: str) -> Iterator[str]:
    """The strings in `install_requires`, or in the variable that is given for it."""
    nodes = list(ast.walk(ast.parse(text)))
    values = [
        node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "install_requires"
    ]
    names = {value.id for value in values if isinstance(value, ast.Name)}
    for node in nodes:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in names:
            values.append(node.value)
    for part in (part for value in values for part in ast.walk(value)):
        if isinstance(part, ast.Constant) and isinstance(part.value, str):
            yield part.value


_READERS: dict[str, Callable[[str], Iterable[str]]] = {
    "pyproject.toml": _pyproject,
    "*requirements*.txt": _lines,
    "requirements*.in": _lines,
    "requirements/*.txt": _lines,
    "environment*.y*ml": _conda_items,
    "Pipfile": lambda text: _by_name(_toml(text).get("packages", {})),
    "setup.cfg": _setup_cfg,
    "setup.py": _setup_py,
}
