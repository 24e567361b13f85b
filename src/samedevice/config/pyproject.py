"""The `[tool.samedevice]` table of pyproject.toml."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from samedevice.config.reading import read_text, unknown
from samedevice.config.settings import parse_gpus, parse_size
from samedevice.errors import SetupError
from samedevice.model import codes


@dataclass(frozen=True)
class Config:
    root: Path  # paths and patterns are relative to it
    values: dict[str, Any] = field(default_factory=dict)


def find(start: Path) -> Config:
    """The nearest table at or above the folder `start`, within its repository."""
    roots = []
    for folder in (start, *start.parents):
        if (file := folder / "pyproject.toml").is_file():
            if (values := _read(file)) is not None:
                return Config(folder, values)
            roots.append(folder)
        if (folder / ".git").exists():
            roots.append(folder)
            break
    return Config(roots[0] if roots else start)


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise SetupError(f"expected true or false, not {value!r}")
    return value


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise SetupError(f"expected a name in quotes, not {value!r}")
    return value


def _texts(value: object) -> list[str]:
    return [_text(item) for item in (value if isinstance(value, list) else [value])]


def _codes(value: object) -> list[str]:
    for name in (names := _texts(value)):
        if name not in codes.names():
            raise SetupError(unknown("code", name, codes.names()))
    return names


def _patterns(value: object) -> Any:
    import pathspec

    try:
        return pathspec.GitIgnoreSpec.from_lines(_texts(value))
    except (ValueError, re.error) as error:
        raise SetupError(f"expected patterns as in .gitignore: {error}") from None


_READERS: dict[str, Callable[[Any], object]] = {
    "gpus": parse_gpus,
    "keep-going": _switch,
    "memory": parse_size,
    "profile": _switch,
    "coverage": _switch,
    "ignore": _codes,
    "exclude": _patterns,
    "baseline": _text,
}


def _read(file: Path) -> dict[str, Any] | None:
    text = read_text(file)
    if "samedevice" not in text:  # spares most runs the parser, and other tools' mistakes
        return None
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        tools = tomllib.loads(text).get("tool")
    except tomllib.TOMLDecodeError as error:
        found = re.search(r"\(at line (\d+)", str(error))
        line = found[1] if found else len(text.splitlines())
        raise SetupError(f"{file}:{line}: this is not valid TOML: {error}") from None
    if not isinstance(tools, dict) or "samedevice" not in tools:
        return None
    if not isinstance(tools["samedevice"], dict):
        raise SetupError(f"{file}:{_line_of('', text)}: expected one table, headed [tool.samedevice]")
    values = {}
    for name, value in tools["samedevice"].items():
        where = f"{file}:{_line_of(name, text)}"
        if name not in _READERS:
            raise SetupError(f"{where}: {unknown('setting', name, _READERS)}")
        try:
            values[name] = _READERS[name](value)
        except SetupError as error:
            raise SetupError(f"{where}: `{name}`: {error}") from None
    return values


def _line_of(name: str, text: str) -> int:
    """The TOML parser keeps no positions, so look for the key after the table's heading."""
    heading = re.search(r"^[ \t\[]*(tool\s*\.\s*)?[\"']?samedevice\b", text, re.MULTILINE)
    start = heading.start() if heading else 0
    key = re.compile(rf"(?<![\w-]){re.escape(name)}[\"']?\s*[=.\]]").search(text, start) if name else None
    return text.count("\n", 0, key.start() if key else start) + 1
