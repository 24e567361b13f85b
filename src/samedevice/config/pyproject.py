"""The `[tool.samedevice]` table of pyproject.toml."""

import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from samedevice.config import options
from samedevice.config.reading import read_text, unknown
from samedevice.config.settings import Settings
from samedevice.errors import SetupError


@dataclass(frozen=True)
class Table:
    root: Path  # paths and patterns are relative to it
    values: dict[str, Any] = field(default_factory=dict)  # by the options' keys, and checked


def find(start: Path) -> Table:
    """The nearest table at or above the folder `start`, within its repository."""
    roots = []
    for folder in (start, *start.parents):
        if (file := folder / "pyproject.toml").is_file():
            if (values := _read(file)) is not None:
                return Table(folder, values)
            roots.append(folder)
        if (folder / ".git").exists():
            roots.append(folder)
            break
    return Table(roots[0] if roots else start)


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
    return _checked(tools["samedevice"], file, text)


def _checked(written: dict[str, Any], file: Path, text: str) -> dict[str, Any]:
    known = {option.name: option for option in options.offered_by(options.Surface.PYPROJECT)}
    values = {}
    for name, value in written.items():
        where = f"{file}:{_line_of(name, text)}"
        if name not in known:
            raise SetupError(f"{where}: {unknown('setting', name, known)}")
        try:
            values[known[name].key] = known[name].read(value)
        except SetupError as error:
            raise SetupError(f"{where}: `{name}`: {error}") from None
    for card in values.get("card", ()):
        try:
            Settings(card=[card], cards=values.get("cards")).for_each_card()
        except SetupError as error:
            raise SetupError(f"{file}:{_line_of('card', text)}: `card`: {error}") from None
    return values


def _line_of(name: str, text: str) -> int:
    """The line of a key, or else of the table's heading. The TOML parser keeps no positions."""
    heading = re.search(r"^[ \t\[]*(tool\s*\.\s*)?[\"']?samedevice\b", text, re.MULTILINE)
    start = heading.start() if heading else 0
    key = re.compile(rf"(?<![\w-]){re.escape(name)}[\"']?\s*[=.\]]").search(text, start) if name else None
    return text.count("\n", 0, key.start() if key else start) + 1
