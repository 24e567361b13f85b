"""Running the program as if its files had been edited, on a scratch file system."""

import dataclasses
import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import IO

from samedevice import variables
from samedevice.config.settings import Settings
from samedevice.errors import SetupError
from samedevice.fix.program import Line, TrialOutcome
from samedevice.model.report import Report
from samedevice.runner import lifted_scripts, quick_runs, refusals, several_cards, temporary, unattended
from samedevice.runner.run_folder import RunFolder
from samedevice.runner.scratch import file_system
from samedevice.runner.scratch.plan import Refusal
from samedevice.runtime.children import environment_outside

_OVERLAY = Path(__file__).with_name("overlay")
_NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
_KEPT_OUTPUT_BYTES = 4000
_EXCEPTION = re.compile(r"^(?:\[rank\d+\]: )?([\w.]*(?:Error|Exception))\b", re.MULTILINE)


class TrialRunner:
    """The `fix.program.Program` for a command. `overlay/` shows the command's processes the edited copies.

    With `allow_writes` there is no scratch file system, and the program changes the user's files.
    """

    def __init__(self, command: Sequence[str], settings: Settings, *, allow_writes: bool = False) -> None:
        self._command, self._settings, self._allow_writes = command, settings, allow_writes
        self.runs = 0

    def on_gpus(
        self, contents: Mapping[str, bytes], *, keep_going: bool = False, watched: Collection[Line] = ()
    ) -> TrialOutcome:
        """With several cards, each is tried, and together they count as one run."""
        runs_before = self.runs
        each_card = dataclasses.replace(self._settings, keep_going=keep_going).for_each_card()
        outcomes = [self._on_card(settings, contents, watched) for settings in each_card]
        if len(outcomes) == 1:
            return outcomes[0]
        self.runs = runs_before + 1
        return TrialOutcome(
            several_cards.merged([outcome.report for outcome in outcomes]),
            frozenset().union(*(outcome.other_failures for outcome in outcomes)),
            any(outcome.crashed for outcome in outcomes),
            max(outcomes, key=lambda outcome: bool(outcome.other_failures)).output,
            frozenset().union(*(outcome.reached for outcome in outcomes)),
        )

    def _on_card(
        self, settings: Settings, contents: Mapping[str, bytes], watched: Collection[Line]
    ) -> TrialOutcome:
        first = self._trial(settings, contents, watched)
        if not lifted_scripts.needs_repeat(first.report, first.report.findings):
            return first
        repeat = self._trial(dataclasses.replace(settings, lift=False), contents, watched)
        repeat.report.device_ops += first.report.device_ops
        lifted_scripts.note_repeat(repeat.report, first.report.program_exit or 0)
        return repeat

    def without_gpu(self, contents: Mapping[str, bytes]) -> TrialOutcome:
        return self._trial(None, contents, watched=())

    def _trial(
        self, settings: Settings | None, contents: Mapping[str, bytes], watched: Collection[Line]
    ) -> TrialOutcome:
        """Without settings, the program sees no GPU."""
        self.runs += 1
        with RunFolder.create() as run:
            with temporary.explaining_failure():
                environment = _prepare(run.path, contents, watched)
            if settings:
                environment = run.environment(settings, environment)
            elif self._settings.quick:  # outside the run it would take weeks
                environment = (
                    run.environment(dataclasses.replace(self._settings, card=None), environment) | _NO_GPU
                )
            else:
                environment = environment_outside(environment) | _NO_GPU
            with open(run.path / "output", "a+b") as output:
                status, refused = self._run(environment, output, run.path)
                if setup_errors := run.setup_errors():
                    raise SetupError("\n".join(setup_errors))
                if self._settings.quick and not settings:  # only how it ends counts, as outside a run
                    return _outcome(Report(status), run.path, _end_of(output))
                report = run.report(status)
                refusals.add_to(report, refused)
                if self._settings.quick:
                    quick_runs.complete(report)
                return _outcome(report, run.path, _end_of(output))

    def _run(self, environment: dict[str, str], output: IO[bytes], folder: Path) -> tuple[int, list[Refusal]]:
        if self._allow_writes:
            return unattended.run(self._command, environment, output, [folder]), []
        with file_system.create(folder, is_quick=self._settings.quick) as scratch:
            status = unattended.run(
                scratch.command(self._command), environment, output, [folder, *scratch.folders]
            )
            return status, scratch.refusals()


def _prepare(folder: Path, contents: Mapping[str, bytes], watched: Collection[Line]) -> dict[str, str]:
    """Write what `overlay/` reads, and return the environment that makes a process load it."""
    lines: dict[str, list[int]] = {}
    for path, line in watched:
        lines.setdefault(path, []).append(line)
    copies = {path: path for path in lines}  # a file with a probe must not be loaded from old bytecode
    for number, (path, content) in enumerate(contents.items()):
        copies[path] = str(folder / f"{number}.py")
        Path(copies[path]).write_bytes(content)
    (folder / "trial.json").write_text(json.dumps({"copies": copies, "watched": lines}))
    for name in ("output", "failed-tests", "reached"):
        (folder / name).touch()
    return {
        **os.environ,
        variables.TRIAL_FOLDER: str(folder),
        "PYTHONPATH": _joined(os.pathsep, str(_OVERLAY), os.environ.get("PYTHONPATH")),
        "PYTEST_PLUGINS": _joined(",", os.environ.get("PYTEST_PLUGINS"), "samedevice_trial"),
    }


def _joined(separator: str, *entries: str | None) -> str:
    return separator.join(filter(None, entries))


def _end_of(output: IO[bytes]) -> str:
    size = output.seek(0, os.SEEK_END)
    output.seek(max(0, size - _KEPT_OUTPUT_BYTES))
    return output.read().decode(errors="replace")


def _outcome(report: Report, folder: Path, output: str) -> TrialOutcome:
    try:
        failed_tests = frozenset(map(json.loads, (folder / "failed-tests").read_bytes().splitlines()))
        reached = frozenset(Line(*json.loads(row)) for row in (folder / "reached").read_bytes().splitlines())
    except (OSError, ValueError):
        raise SetupError(temporary.damaged(folder)) from None
    if report.program_exit and not (failed_tests or report.findings or report.limits):
        exceptions = _EXCEPTION.findall(output)
        ending = exceptions[-1] if exceptions else f"exit status {report.program_exit}"
        return TrialOutcome(report, frozenset({ending}), crashed=True, output=output, reached=reached)
    explained = {test for finding in report.findings for test in finding.tests}
    return TrialOutcome(report, failed_tests - explained, output=output, reached=reached)
