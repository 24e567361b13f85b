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
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from samedevice import variables
from samedevice.config.settings import Settings
from samedevice.errors import SetupError
from samedevice.model.report import Report
from samedevice.runner.launch import launch
from samedevice.runtime.children import environment_outside

_OVERLAY = Path(__file__).with_name("overlay")
_KEPT_OUTPUT_BYTES = 4000
_EXCEPTION = re.compile(r"^(?:\[rank\d+\]: )?([\w.]*(?:Error|Exception))\b", re.MULTILINE)
_STOPPING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}


@dataclass
class Outcome:
    report: Report
    other_failures: frozenset[str]  # those that no finding explains: names of tests, or how the program ended
    crashed: bool  # it is the program as a whole that failed, not some of its tests
    output: str  # the end of it


class Program:
    def __init__(self, command: Sequence[str], settings: Settings) -> None:
        self._command, self._settings = command, settings
        self.runs = 0

    def on_gpus(self, contents: Mapping[str, bytes], *, keep_going: bool = False) -> Outcome:
        with self._trial(contents) as (folder, environment, output), _stopping_on_signal():
            settings = dataclasses.replace(self._settings, keep_going=keep_going)
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            report, setup_errors = launch(self._command, settings, env=environment, **streams)
            if setup_errors:
                raise SetupError("\n".join(setup_errors))
            return _outcome(report, folder, output)

    def without_gpu(self, contents: Mapping[str, bytes]) -> Outcome:
        with self._trial(contents) as (folder, environment, output):
            environment = environment_outside(environment) | {"CUDA_VISIBLE_DEVICES": ""}
            status = subprocess.call(
                self._command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
            return _outcome(Report(status), folder, output)

    @contextlib.contextmanager
    def _trial(self, contents: Mapping[str, bytes]) -> Iterator[tuple[Path, dict[str, str], IO[bytes]]]:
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
                "PYTHONPATH": os.pathsep.join(filter(None, [str(_OVERLAY), os.environ.get("PYTHONPATH")])),
                "PYTEST_PLUGINS": ",".join(
                    filter(None, [os.environ.get("PYTEST_PLUGINS"), "samedevice_trial"])
                ),
            }
            with open(folder / "output", "a+b") as output:
                yield folder, environment, output


def _outcome(report: Report, folder: Path, output: IO[bytes]) -> Outcome:
    output.seek(max(0, output.seek(0, os.SEEK_END) - _KEPT_OUTPUT_BYTES))
    text = output.read().decode(errors="replace")
    failed = set(map(json.loads, (folder / "failed-tests").read_text(encoding="utf-8").splitlines()))
    failures = failed - {test for finding in report.findings for test in finding.tests}
    crashed = bool(report.program_exit) and not (failed or report.findings or report.limits)
    if crashed:
        failures.add((_EXCEPTION.findall(text) or [f"exit status {report.program_exit}"])[-1])
    return Outcome(report, frozenset(failures), crashed, text)


@contextlib.contextmanager
def _stopping_on_signal() -> Iterator[None]:
    """Signals go on to the program, which may swallow them; a run that was cut short proves nothing."""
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
