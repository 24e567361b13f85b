"""The baseline: a file of known findings, named by their statement and not by its line."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from samedevice.config import logical_lines
from samedevice.config.former_codes import versions_of
from samedevice.config.reading import read_text, unknown
from samedevice.errors import SetupError
from samedevice.files import replace_safely
from samedevice.model import codes, ownership
from samedevice.model.findings import Finding
from samedevice.model.notebooks import is_notebook

FORMAT = 1
_INSTALLED = "<installed>/"


@dataclass(frozen=True, order=True)
class BaselineEntry:
    file: str  # relative to the baseline; empty for code that has no file, such as `python -c`
    scope: str
    statement: str
    occurrence: int
    code: str

    @property
    def key(self) -> tuple[object, ...]:
        return (self.file, self.scope, logical_lines.essence(self.statement), self.occurrence, self.code)


@dataclass
class Baseline:
    path: Path
    entries: dict[tuple[object, ...], BaselineEntry] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        return cls(path, {entry.key: entry for entry in _parse(read_text(path), path)})

    def __contains__(self, finding: Finding) -> bool:
        return any(self._entry_for(version).key in self.entries for version in versions_of(finding))

    def update(self, findings: Iterable[Finding]) -> None:
        """Add `findings` and save. Other entries stay while their statement does: a run sees only a part."""
        entries = [*filter(self._still_there, self.entries.values()), *map(self._entry_for, findings)]
        self.entries = {entry.key: entry for entry in entries}
        # One entry a line, in order, so that branches merge.
        rows = ",".join(f"\n    {json.dumps(asdict(entry))}" for entry in sorted(self.entries.values()))
        text = f'{{\n  "format": {FORMAT},\n  "findings": [{rows}\n  ]\n}}\n'
        try:
            replace_safely(self.path, text.encode())
        except OSError as error:
            raise SetupError(f"cannot write the baseline {self.path}: {error.strerror}") from None

    def _entry_for(self, finding: Finding) -> BaselineEntry:
        place = finding.cause or finding.location
        if place is None:
            return BaselineEntry("", "", finding.message, 1, finding.code)
        path = logical_lines.file_of(place)
        file = self._name_of(path, place.user) if path else ""
        if statement := logical_lines.logical_line_at(place):
            return BaselineEntry(file, statement.scope, statement.text, statement.occurrence, finding.code)
        return BaselineEntry(file, place.function, finding.message, 1, finding.code)

    def _name_of(self, file: str, users: bool) -> str:
        if not users:  # an installed package's, which lies elsewhere on each machine
            name = ownership.installed_name(file)
            return _INSTALLED + name if name else file
        return os.path.relpath(os.path.realpath(file), os.path.realpath(self.path.parent))

    def _still_there(self, entry: BaselineEntry) -> bool:
        if not entry.file or entry.file.startswith(_INSTALLED):
            return True
        if is_notebook(entry.file):
            return (self.path.parent / entry.file).exists()
        return any(
            BaselineEntry(entry.file, line.scope, line.text, line.occurrence, entry.code).key == entry.key
            for line in logical_lines.in_file(str(self.path.parent / entry.file))
        )


def _parse(text: str, path: Path) -> list[BaselineEntry]:
    def damaged(line: int, problem: str) -> SetupError:
        return SetupError(f"{path}:{line}: cannot use this baseline: {problem}")

    try:
        data = json.loads(text)
    except json.JSONDecodeError as error:
        raise damaged(error.lineno, f"{error.msg}; mend it, or delete it and make it again") from None
    except (RecursionError, ValueError):
        data = None
    version = data.get("format") if isinstance(data, dict) else None
    if type(version) is int and version > FORMAT:
        raise damaged(1, f"its format is {version}, and this samedevice reads {FORMAT}; upgrade samedevice")
    if version != FORMAT or set(data) != {"format", "findings"} or not isinstance(data["findings"], list):
        raise damaged(1, f'expected {{"format": {FORMAT}, "findings": [...]}}')
    for index, row in enumerate(data["findings"]):
        if problem := _problem_with(row):
            raise damaged(_line_of_entry(index, text), problem)
    return [BaselineEntry(**row) for row in data["findings"]]


def _problem_with(row: Any) -> str | None:
    kinds = {column.name: column.type for column in fields(BaselineEntry)}
    if not isinstance(row, dict):
        return f"expected an entry with {', '.join(kinds)}"
    for name in [*row, *kinds]:
        if name not in kinds:
            return unknown("field", name, kinds)
        if type(row.get(name)) is not kinds[name]:
            return f"`{name}` must be {'a whole number' if kinds[name] is int else 'text in quotes'}"
    return None if codes.lookup(row["code"]) else unknown("code", row["code"], codes.Code)


def _line_of_entry(index: int, text: str) -> int:
    """The line on which an entry starts. `text` is valid JSON whose only list holds the entries."""
    position = text.index("[") + 1
    for _ in range(index + 1):
        start = len(text) - len(text[position:].lstrip(", \t\n"))
        _, position = json.JSONDecoder().raw_decode(text, start)
    return text.count("\n", 0, start) + 1
