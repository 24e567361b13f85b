"""Running the program on edited copies of the user's files."""

import contextlib
import dataclasses
import json
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from samedevice import variables
from samedevice.config.settings import Settings
from samedevice.errors import SetupError
from samedevice.fix.program import TrialOutcome
from samedevice.model.report import Report
from samedevice.runner.launch import launch
from samedevice.runtime.children import environment_outside

_OVERLAY = Path(__file__).with_name("overlay")
_KEPT_OUTPUT_BYTES = 4000
_EXCEPTION = re.compile(r"^(?:\[rank\d+\]: )?([\w.]*(?:Error|Exception))\b", re.MULTILINE)
_STOPPING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}


class _Trial(NamedTuple):
    """What one run is given."""

    folder: Path  # the copies, and what the run leaves for us
    environment: dict[str, str]
    output: IO[bytes]


class TrialRunner:
    """The `fix.program.Program` for a command. `overlay/` shows the command's processes the edited copies."""

    def __init__(self, command: Sequence[str], settings: Settings) -> None:
        self._command, self._settings = command, settings
        self.runs = 0

    def on_gpus(self, contents: Mapping[str, bytes], *, keep_going: bool = False) -> TrialOutcome:
        with self._trial(contents) as trial, _stopping_on_signal():
            settings = dataclasses.replace(self._settings, keep_going=keep_going)
            streams = {"stdin": subprocess.DEVNULL, "stdout": trial.output, "stderr": trial.output}
            report, setup_errors = launch(self._command, settings, env=trial.environment, **streams)
            if setup_errors:
                raise SetupError("\n".join(setup_errors))
            return _outcome(report, trial)

    def without_gpu(self, contents: Mapping[str, bytes]) -> TrialOutcome:
        with self._trial(contents) as trial:
            environment = environment_outside(trial.environment) | {"CUDA_VISIBLE_DEVICES": ""}
            status = subprocess.call(
                self._command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=trial.output,
                stderr=trial.output,
            )
            return _outcome(Report(status), trial)

    @contextlib.contextmanager
    def _trial(self, contents: Mapping[str, bytes]) -> Iterator[_Trial]:
        """A temporary folder with the edited copies, and the environment that makes a process read them."""
        self.runs += 1
        with tempfile.TemporaryDirectory(prefix="samedevice-trial-") as name:
            folder = Path(name)
            copies = {path: str(folder / f"{number}.py") for number, path in enumerate(contents)}
            for path, copy in copies.items():
                Path(copy).write_bytes(contents[path])
            (folder / "copies.json").write_text(json.dumps(copies))
            (folder / "failed-tests").touch()
            environment = {
                **os.environ,
                variables.TRIAL_FOLDER: name,
                "PYTHONPATH": _joined(os.pathsep, str(_OVERLAY), os.environ.get("PYTHONPATH")),
                "PYTEST_PLUGINS": _joined(",", os.environ.get("PYTEST_PLUGINS"), "samedevice_trial"),
            }
            with open(folder / "output", "a+b") as output:
                yield _Trial(folder, environment, output)


def _joined(separator: str, *entries: str | None) -> str:
    return separator.join(filter(None, entries))


def _outcome(report: Report, trial: _Trial) -> TrialOutcome:
    size = trial.output.seek(0, os.SEEK_END)
    trial.output.seek(max(0, size - _KEPT_OUTPUT_BYTES))
    output = trial.output.read().decode(errors="replace")

    listing = (trial.folder / "failed-tests").read_text(encoding="utf-8")
    failed_tests = frozenset(map(json.loads, listing.splitlines()))
    if report.program_exit and not (failed_tests or report.findings or report.limits):
        exceptions = _EXCEPTION.findall(output)
        ending = exceptions[-1] if exceptions else f"exit status {report.program_exit}"
        return TrialOutcome(report, frozenset({ending}), crashed=True, output=output)
    explained = {test for finding in report.findings for test in finding.tests}
    return TrialOutcome(report, failed_tests - explained, output=output)


@contextlib.contextmanager
def _stopping_on_signal() -> Iterator[None]:
    """Raise `KeyboardInterrupt` after the block if we were told to stop during it.

    Signals go on to the program, which may swallow them, and a run that was cut short proves nothing.
    """
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    previous = signal.set_wakeup_fd(writer)
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        os.close(writer)
        with open(reader, "rb") as received:
            numbers = set(received.read())
    if numbers & _STOPPING:
        raise KeyboardInterrupt
