"""A project's choices: how to run, and which findings it accepts.

The modules that read comments and baselines are imported only when there is something to judge.
"""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from samedevice.config import pyproject
from samedevice.config.former_codes import versions_of
from samedevice.config.settings import Settings
from samedevice.errors import SetupError
from samedevice.model.codes import Code
from samedevice.model.findings import Finding
from samedevice.model.places import Place
from samedevice.model.report import Note, Report

if TYPE_CHECKING:
    from samedevice.config.baseline import Baseline

_DEFAULT_BASELINE = "samedevice-baseline.json"


@dataclass(frozen=True)
class Project:
    table: pyproject.Table
    baseline: "Baseline | None" = None
    updating: bool = False  # every finding is to join the baseline

    @classmethod
    def load(
        cls, baseline: Path | None = None, update_baseline: bool = False, *, start: Path | None = None
    ) -> "Project":
        """The project around `start`, by default the working folder. All its files are read now."""
        table = pyproject.find((start or Path.cwd()).resolve())
        path = (
            baseline.absolute() if baseline else table.root / table.values.get("baseline", _DEFAULT_BASELINE)
        )
        if not (baseline or "baseline" in table.values or update_baseline or os.path.exists(path)):
            return cls(table)
        from samedevice.config.baseline import Baseline

        if update_baseline and not os.access(path.parent, os.W_OK):
            raise SetupError(f"cannot write the baseline {path}: its folder is missing or read-only")
        if os.path.exists(path):
            return cls(table, Baseline.read(path), update_baseline)
        if not update_baseline:
            raise SetupError(f"no such baseline: {path} (make it with --update-baseline)")
        return cls(table, Baseline(path), updating=True)

    @classmethod
    def behind(cls, settings: Settings) -> "Project":
        """The project that gave these settings, for the run's other processes."""
        if settings.project_root is None:
            return cls(pyproject.Table(Path.cwd()))
        root = Path(settings.project_root)
        if settings.baseline_file is None:
            return cls(pyproject.find(root))
        return cls.load(Path(settings.baseline_file), settings.updating_baseline, start=root)

    def settings(self, **flags: Any) -> Settings:
        """The project's settings, overridden by those of `flags` that are not None."""
        defaults = Settings(
            keep_going=self.baseline is not None,  # a known bug would otherwise hide the new ones after it
            project_root=str(self.table.root),
            baseline_file=str(self.baseline.path) if self.baseline else None,
            updating_baseline=self.updating,
        )
        settings = defaults.overridden(self.table.values).overridden(flags)
        settings.for_each_card()  # checks their names
        return settings

    def excludes(self, path: str | Path) -> bool:
        """Whether the `exclude` setting covers this file or folder."""
        if "exclude" not in self.table.values:
            return False
        name = os.path.relpath(os.path.realpath(path), self.table.root)
        if os.path.isdir(path):
            name += "/"
        return not name.startswith(("../", "./")) and self.table.values["exclude"].match_file(name)

    def accepts(self, finding: Finding) -> bool:
        """Whether a setting, a comment or the baseline says that this finding is not to fail anything."""
        return self._ignores(finding) or self.updating or bool(self.baseline and finding in self.baseline)

    def unaccepted(self, findings: list[Finding]) -> list[Finding]:
        """The findings that count, each with a remark on any ignore comment that failed to accept it."""
        return [_with_comment_mistakes(finding) for finding in findings if not self.accepts(finding)]

    def apply(self, report: Report) -> None:
        """Take what the project accepts out of `report`, after any update of the baseline."""
        if self.baseline and self.updating:
            self.baseline.update([finding for finding in report.findings if not self._ignores(finding)])
            message = f"{self.baseline.path} now holds {len(self.baseline.entries)} finding(s)"
            report.notes.append(Note(Code.BASELINE_UPDATED, message))
        remaining = self.unaccepted(report.findings)
        report.suppressed += len(report.findings) - len(remaining)
        report.findings = remaining
        report.notes = self.wanted_notes(report.notes)

    def wanted_notes(self, notes: list[Note]) -> list[Note]:
        """The notes that neither the `ignore` setting nor a comment hides."""
        return [note for note in notes if not self._ignores_code(note.code, [note.place])]

    def _ignores(self, finding: Finding) -> bool:
        return any(map(self._ignores_version, versions_of(finding)))

    def _ignores_version(self, finding: Finding) -> bool:
        from samedevice.config.logical_lines import file_of

        place = finding.cause or finding.location
        if place and (file := file_of(place)) and self.excludes(file):
            return True
        return self._ignores_code(finding.code, [finding.cause, finding.location])

    def _ignores_code(self, code: Code, places: list[Place | None]) -> bool:
        from samedevice.config import ignore_comments

        return code in self.table.values.get("ignore", ()) or ignore_comments.ignores(code, places)


def _with_comment_mistakes(finding: Finding) -> Finding:
    from samedevice.config import ignore_comments

    new = [remark for remark in ignore_comments.mistakes(finding) if remark not in finding.remarks]
    return replace(finding, remarks=[*finding.remarks, *new])
