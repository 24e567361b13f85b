"""A pytest session as a run: starting it, and its summary, reports and exit status."""

import dataclasses
import sys
from pathlib import Path
from typing import Any

import pytest

from samedevice import reports
from samedevice.config import project
from samedevice.config.settings import parse_gpus, parse_size
from samedevice.errors import SetupError
from samedevice.model.findings import ExitStatus, Note, Report
from samedevice.plugins import embedded, startup, watching
from samedevice.plugins.pytest.one_test import OneTest
from samedevice.plugins.pytest.outcomes import Outcomes
from samedevice.plugins.pytest.separate import Separation
from samedevice.runner.conclusion import conclude
from samedevice.runner.run_folder import Run
from samedevice.runtime import journal


def start(config: pytest.Config) -> None:
    if any(isinstance(plugin, OneTest) for plugin in config.pluginmanager.get_plugins()):
        if startup.settings:
            config.pluginmanager.register(Outcomes())
        return
    if capture := config.pluginmanager.get_plugin("capturemanager"):
        startup.uncaptured = capture.global_and_fixture_disabled
    owner = startup.settings is None
    options = config.known_args_namespace
    destinations = [config.invocation_params.dir / name for name in options.samedevice_report or ()]
    try:
        for path in destinations:
            reports.check_destination(path)
        _start_or_adjust_run(config)
    except SetupError as error:
        print(f"samedevice: {error}", file=sys.stderr)
        sys.exit(ExitStatus.USAGE)  # it is too early for `pytest.exit`
    config.pluginmanager.register(Outcomes())
    config.pluginmanager.register(Separation())
    config.pluginmanager.register(Summary(destinations, owner))


def _start_or_adjust_run(config: pytest.Config) -> None:
    options = config.known_args_namespace
    flags: dict[str, Any] = {
        "gpus": None if options.samedevice_gpus is None else parse_gpus(options.samedevice_gpus),
        "memory": None if options.samedevice_memory is None else parse_size(options.samedevice_memory),
        "keep_going": options.samedevice_keep_going,
        "coverage": options.samedevice_coverage,
        "profile": options.samedevice_profile,
    }
    baseline = options.samedevice_baseline and config.invocation_params.dir / options.samedevice_baseline
    update = bool(options.samedevice_update_baseline)
    if settings := startup.settings:
        startup.change_settings(settings.overridden(flags))
        if (baseline and str(baseline) != settings.baseline) or (update and not settings.update_baseline):
            message = "pytest's baseline options did nothing: give --baseline or --update-baseline to the run"
            journal.record_note(Note("baseline-options", message))
        return
    policy = project.load(baseline, update, start=config.rootpath)
    embedded.begin(policy.settings(**flags), embedded.end_on)


@dataclasses.dataclass(eq=False)
class Summary:
    destinations: list[Path]
    owner: bool  # otherwise `samedevice run`, or xdist's controller, concludes the run
    report: Report | None = None
    problems: list[str] = dataclasses.field(default_factory=list)

    def pytest_report_header(self) -> str:
        settings = startup.settings
        assert settings
        gpus = "real GPUs" if settings.real else f"{settings.gpus} virtual GPU{'s' * (settings.gpus > 1)}"
        return f"samedevice: {gpus}" + ", keeping going" * settings.keep_going

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        """xdist would replace, again and again, a worker whose engine cannot start."""
        if error and Run.current().setup_errors():
            pytest.exit("samedevice cannot start", ExitStatus.USAGE)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        journal.flush()  # xdist's controller does not wait for its workers to exit
        if hasattr(session.config, "workerinput") or not (self.owner or self.destinations):
            return
        run = Run.current()
        self.problems = run.setup_errors()
        try:
            self.report = conclude(run.report(int(session.exitstatus)), watching.policy())
            for path in self.destinations:
                reports.write(self.report, path)
        except SetupError as error:
            self.problems.append(str(error))
        if self.problems:
            session.exitstatus = ExitStatus.USAGE
        elif self.report:
            session.exitstatus = self.report.exit_status

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        if not self.owner or (config.option.collectonly and not self.problems):
            return
        terminalreporter.section("samedevice")
        for problem in self.problems:
            terminalreporter.write_line(f"samedevice: {problem}", red=True)
        if self.report and not self.problems:
            text = reports.render(self.report, colour=terminalreporter.hasmarkup, ran=True)
            terminalreporter.write_line(text.rstrip("\n") or _all_clear(self.report))
            terminalreporter.write(reports.annotations(self.report))


def _all_clear(report: Report) -> str:
    return f"no findings in {report.device_ops:,} operations on a GPU"
