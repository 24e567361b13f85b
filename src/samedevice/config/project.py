"""A project's choices: how to run, and which findings it accepts."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from samedevice.config import pyproject
from samedevice.config.settings import Settings
from samedevice.errors import SetupError
from samedevice.model.findings import Finding, Note, Report

if TYPE_CHECKING:
    from samedevice.config.baseline import Baseline

_DEFAULT_BASELINE = "samedevice-baseline.json"


@dataclass(frozen=True)
class Policy:
    config: pyproject.Config
    baseline: "Baseline | None" = None
    updating: bool = False  # every finding is to join the baseline

    def settings(self, **flags: Any) -> Settings:
        """The project's settings, overridden by those of `flags` that are not None."""
        defaults = Settings(
            keep_going=self.baseline is not None,  # a known bug would otherwise hide the new ones after it
            project=str(self.config.root),
            baseline=str(self.baseline.path) if self.baseline else None,
            update_baseline=self.updating,
        )
        written = {name.replace("-", "_"): value for name, value in self.config.values.items()}
        return defaults.overridden(written).overridden(flags)

    def excludes(self, path: str | Path) -> bool:
        """Whether the `exclude` setting covers this file or folder."""
        if "exclude" not in self.config.values:
            return False
        name = os.path.relpath(os.path.realpath(path), self.config.root) + "/" * os.path.isdir(path)
        return not name.startswith(("../", "./")) and self.config.values["exclude"].match_file(name)

    def accepts(self, finding: Finding) -> bool:
        """Whether a setting, a comment or the baseline says that this finding is not to fail anything."""
        return self._ignores(finding) or self.updating or bool(self.baseline and finding in self.baseline)

    def apply(self, report: Report) -> None:
        """Take the accepted findings out of `report` and count them, after any update of the baseline."""
        if self.baseline and self.updating:
            self.baseline.update([finding for finding in report.findings if not self._ignores(finding)])
            message = f"{self.baseline.path} now holds {len(self.baseline.entries)} finding(s)"
            report.notes.append(Note("baseline-updated", message))
        new = [finding for finding in report.findings if not self.accepts(finding)]
        report.suppressed += len(report.findings) - len(new)
        report.findings = new

    def _ignores(self, finding: Finding) -> bool:
        from samedevice.config import ignore_comments, logical_lines

        place = finding.cause or finding.location
        if place and (file := logical_lines.file_of(place)) and self.excludes(file):
            return True
        return finding.code in self.config.values.get("ignore", ()) or ignore_comments.ignored(finding)


def add_baseline_options(parser: argparse.ArgumentParser) -> None:
    """Add the two options whose values `load` takes."""
    add = parser.add_argument
    add("--baseline", type=Path, metavar="FILE", help=f"known findings (default: {_DEFAULT_BASELINE})")
    add("--update-baseline", action="store_true", help="accept what is found, by adding it to the baseline")


def load(baseline: Path | None = None, update_baseline: bool = False, *, start: Path | None = None) -> Policy:
    """The policy of the project around `start`, by default the working folder. Reads all its files now."""
    found = pyproject.find((start or Path.cwd()).resolve())
    path = baseline.absolute() if baseline else found.root / found.values.get("baseline", _DEFAULT_BASELINE)
    if not (baseline or "baseline" in found.values or update_baseline or os.path.exists(path)):
        return Policy(found)
    from samedevice.config.baseline import Baseline

    if update_baseline and not os.access(path.parent, os.W_OK):
        raise SetupError(f"cannot write the baseline {path}: its folder is missing or read-only")
    if os.path.exists(path):
        return Policy(found, Baseline.read(path), update_baseline)
    if not update_baseline:
        raise SetupError(f"no such baseline: {path} (make it with --update-baseline)")
    return Policy(found, Baseline(path), updating=True)


def policy_behind(settings: Settings) -> Policy:
    """The policy that gave these settings, for the run's other processes."""
    if settings.project is None:
        return Policy(pyproject.Config(Path.cwd()))
    if settings.baseline is None:
        return Policy(pyproject.find(Path(settings.project)))
    return load(Path(settings.baseline), settings.update_baseline, start=Path(settings.project))
