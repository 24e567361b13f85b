"""`samedevice run`."""

import contextlib
import os
import signal
from collections.abc import Iterator, Sequence

from samedevice import reports
from samedevice.cli import program
from samedevice.cli.parser import Parser
from samedevice.config.options import Surface
from samedevice.config.project import Project
from samedevice.errors import SetupError
from samedevice.model.codes import Code
from samedevice.model.report import Note
from samedevice.runner.conclusion import conclude
from samedevice.runner.launch import launch


def _parser() -> Parser:
    parser = Parser(
        prog="samedevice run",
        usage="%(prog)s [options] (script.py | notebook.ipynb | -m module | -- command) [ARGS...]",
        description="Run a program on virtual GPUs, and explain its device bugs.",
        allow_abbrev=False,
    )
    parser.add_options(Surface.RUN)
    return parser


def main(arguments: Sequence[str]) -> int:
    options, command = program.parse(_parser(), arguments)
    project = Project.load(options.baseline, options.update_baseline)
    settings = project.settings(**vars(options))
    for path in options.report:
        reports.check_destination(path)
    report, setup_errors = launch(command, settings)
    with _uninterrupted():
        conclude(report, project)
        if report.suppressed and report.program_exit and not report.findings and not settings.keep_going:
            message = "if an accepted finding stopped the program, --keep-going carries on past it"
            report.notes.append(Note(Code.ACCEPTED_FINDING, message))
        for path in options.report:
            reports.write(report, path)
    if setup_errors:
        raise SetupError("\n".join(setup_errors))
    reports.show(report)
    return _end_as(report.exit_status)


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold signals back: a second Ctrl-C, meant for the program, must not cost the report."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _end_as(status: int) -> int:
    """Return `status`, or die of the signal that ended the program, as a shell expects."""
    if status < 0:
        import resource  # Windows lacks it, and must get as far as being told so

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core would replace the program's
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status
