"""A run as its owner sees it: the folder that its processes write to, and the merged report."""

import dataclasses
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from samedevice.findings import codec
from samedevice.findings.model import Finding, Limit, Note, Report
from samedevice.session.journal import FOLDER_VARIABLE
from samedevice.session.settings import Settings

_BOOT = Path(__file__).with_name("boot")


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def create(cls, settings: Settings) -> "Run":
        run = cls(Path(tempfile.mkdtemp(prefix="samedevice-")))
        (run.folder / "settings.json").write_text(json.dumps(dataclasses.asdict(settings)))
        return run

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def environment(self, base: Mapping[str, str] = os.environ) -> dict[str, str]:
        """`base`, changed so that any Python started with it joins this run."""
        others = [entry for entry in base.get("PYTHONPATH", "").split(os.pathsep) if entry != str(_BOOT)]
        path = os.pathsep.join([str(_BOOT), *(others if any(others) else [])])
        return {**base, FOLDER_VARIABLE: str(self.folder), "PYTHONPATH": path}

    def setup_errors(self) -> list[str]:
        return list(dict.fromkeys(entry["data"] for entry in self._entries("setup-error")))

    def report(self, program_exit: int | None) -> Report:
        """Everything that the run's processes have recorded so far, each cause once."""
        report = Report(program_exit, device_ops=sum(map(_count, self.folder.glob("*.ops"))))
        by_cause: dict[object, Finding] = {}
        for entry in self._entries("finding"):
            if program_exit or not entry["only_if_failed"]:
                finding = codec.decode(Finding, entry["data"])
                finding.count = _count(self.folder / entry["counter"]) or 1
                _merge(by_cause.setdefault(finding.identity, finding), finding)
        report.findings = list(by_cause.values())
        report.notes = [codec.decode(Note, data) for data in self._distinct("note")]
        report.limits = [codec.decode(Limit, data) for data in self._distinct("limit")]
        for entry in self._entries("section"):
            report.sections.setdefault(entry["name"], []).append(entry["data"])
        return report

    def _entries(self, kind: str) -> Iterator[dict[str, Any]]:
        for file in sorted(self.folder.glob("*.jsonl"), key=lambda path: int(path.stem)):
            *whole_lines, _ = file.read_bytes().split(b"\n")
            yield from (entry for entry in map(json.loads, whole_lines) if entry["kind"] == kind)

    def _distinct(self, kind: str) -> list[Any]:
        return list({json.dumps(entry["data"]): entry["data"] for entry in self._entries(kind)}.values())


def _count(file: Path) -> int:
    return int.from_bytes(file.read_bytes(), sys.byteorder)


def _merge(first: Finding, other: Finding) -> None:
    if other is not first:
        first.count += other.count
        first.ranks = sorted({*first.ranks, *other.ranks})
        first.tests = list(dict.fromkeys(first.tests + other.tests))
