"""A run as a whole: the folder that its processes write to, and the merged report."""

import contextlib
import json
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from samedevice.config.settings import Settings
from samedevice.errors import SetupError
from samedevice.model import codec
from samedevice.model.findings import Finding, Limit, Note, Report
from samedevice.runtime import children, journal

_Entry = dict[str, Any]


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._journal = folder / journal.FILE_NAME

    @classmethod
    def create(cls) -> "Run":
        try:
            run = cls(Path(tempfile.mkdtemp(prefix="samedevice-")).absolute())
            run._journal.touch()
        except OSError as error:
            raise SetupError(f"cannot make a temporary folder: {error.strerror}; set TMPDIR") from None
        return run

    @classmethod
    def current(cls) -> "Run":
        """The run that this process has joined."""
        folder = journal.folder()
        assert folder
        return cls(folder)

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def environment(self, settings: Settings, base: Mapping[str, str]) -> dict[str, str]:
        """The environment of this run's first process, which may itself be part of another run's test."""
        return children.joining(self.folder, settings, {**base, journal.TEST_VARIABLE: ""})

    def setup_errors(self) -> list[str]:
        return _distinct(self._entries()["setup-error"])

    def report(self, program_exit: int | None) -> Report:
        """Everything that the run's processes have recorded so far, each cause once."""
        journal.flush()
        entries = self._entries()
        report = self._merged(entries)
        report.program_exit = program_exit
        report.device_ops = sum(map(_count, self.folder.glob("*.ops")))
        for entry in entries["section"]:
            report.sections.setdefault(entry["name"], []).append(entry["data"])
        return report

    def position(self) -> int:
        """How much has been recorded, for `since`."""
        try:
            return self._journal.stat().st_size
        except FileNotFoundError:
            return 0

    def since(self, position: int, test: str | None = None) -> Report:
        """The findings, notes and limits recorded after `position`: all, or those of one test."""
        if position == self.position():
            return Report()
        entries = self._entries(position)
        if test:
            entries["finding"] = [entry for entry in entries["finding"] if test in entry["data"]["tests"]]
            entries["limit"] = [entry for entry in entries["limit"] if test == entry["data"]["test"]]
        return self._merged(entries)

    def _merged(self, entries: Mapping[str, list[_Entry]]) -> Report:
        expected = set(_distinct(entries["expected-failure"]))
        by_cause: dict[object, Finding] = {}
        for entry in entries["finding"]:
            finding = codec.decode(Finding, entry["data"])
            if expected.isdisjoint(finding.tests):
                name, offset = entry["counter"]
                finding.count = _count(self.folder / name, offset) or 1
                _merge(by_cause.setdefault(finding.identity, finding), finding)
        return Report(
            findings=list(by_cause.values()),
            notes=[codec.decode(Note, data) for data in _distinct(entries["note"])],
            limits=[codec.decode(Limit, data) for data in _distinct(entries["limit"])],
        )

    def _entries(self, position: int = 0) -> dict[str, list[_Entry]]:
        by_kind = defaultdict(list)
        with contextlib.suppress(FileNotFoundError), open(self._journal, "rb") as file:
            file.seek(position)
            for line in file:
                # Blank, cut short by its writer's death, or the tail of one begun before `position`.
                with contextlib.suppress(ValueError, TypeError, KeyError):
                    entry = json.loads(line)
                    by_kind[entry["kind"]].append(entry)
        return by_kind


def _distinct(entries: list[_Entry]) -> list[Any]:
    return list({json.dumps(entry["data"]): entry["data"] for entry in entries}.values())


def _count(path: Path, offset: int = 0) -> int:
    with open(path, "rb") as file:
        file.seek(offset)
        return int.from_bytes(file.read(8), sys.byteorder)


def _merge(first: Finding, other: Finding) -> None:
    if other is not first:
        first.count += other.count
        first.ranks = sorted({*first.ranks, *other.ranks})
        first.tests += [test for test in other.tests if test not in first.tests]
