"""The beginning and the end of a session: its header, summary, reports and exit status."""

import dataclasses
from pathlib import Path
from typing import Any

import pytest

from samedevice import reports
from samedevice.errors import SetupError
from samedevice.model.report import ExitStatus, Report
from samedevice.plugins import watching
from samedevice.reports.escaping import visible
from samedevice.runner.conclusion import conclude
from samedevice.runner.run_folder import RunFolder
from samedevice.runtime.journal import journal
from samedevice.runtime.membership import membership


@dataclasses.dataclass(eq=False)
class Summary:
    destinations: list[Path]
    owns_run: bool  # otherwise `samedevice run`, or xdist's controller, concludes it
    requires_gpu: bool  # by pytest's own option, which holds within another's run too
    report: Report | None = None
    problems: list[str] = dataclasses.field(default_factory=list)

    def pytest_report_header(self) -> str:
        settings = membership.settings
        virtual = "1 virtual GPU" if settings.gpus == 1 else f"{settings.gpus} virtual GPUs"
        if card := settings.chosen_card:
            virtual = f"{virtual if settings.has_cuda else '1 virtual GPU'} ({visible(card.label)})"
        header = f"samedevice: {'real GPUs' if settings.real else virtual}"
        header += ", lifting" if settings.lift else ""
        return f"{header}, keeping going" if settings.keep_going else header

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        """Stop the session if a worker's engine cannot start. xdist would replace it again and again."""
        if error and RunFolder.current().setup_errors():
            pytest.exit("samedevice cannot start", ExitStatus.USAGE)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        journal.before_report.tell()  # xdist's controller does not wait for its workers to exit
        if hasattr(session.config, "workerinput") or not (
            self.owns_run or self.destinations or self.requires_gpu
        ):
            return
        folder = RunFolder.current()
        self.problems = folder.setup_errors()
        try:
            self.report = conclude(folder.report(int(session.exitstatus)), watching.project())
            if self.owns_run:
                reports.add_to_job_summary(self.report)
            for path in self.destinations:
                reports.write(self.report, path)
        except SetupError as error:
            self.problems.append(str(error))
        if self.problems:
            session.exitstatus = ExitStatus.USAGE
        elif self.report:
            is_required = self.requires_gpu or (self.owns_run and membership.settings.require_gpu)
            has_run = not session.config.option.collectonly
            session.exitstatus = self.report.exit_status_given(require_gpu=is_required and has_run)

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        if not self.owns_run or (config.option.collectonly and not self.problems):
            return
        text = ""
        if self.report and not self.problems:
            quiet = membership.settings.is_quiet_about(self.report)
            text = reports.render(self.report, colour=terminalreporter.hasmarkup, quiet=quiet, annotated=True)
        if text or self.problems:
            terminalreporter.section("samedevice")
        for problem in self.problems:
            terminalreporter.write_line(f"samedevice: {problem}", red=True)
        terminalreporter.write(text)
