"""`samedevice run`."""

import argparse
import contextlib
import os
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path

from samedevice import config, reports
from samedevice.cli import Parser, program
from samedevice.errors import SetupError
from samedevice.model.findings import Note
from samedevice.runner.conclusion import conclude
from samedevice.runner.launch import launch


def _parser() -> Parser:
    parser = Parser(
        prog="samedevice run",
        usage="%(prog)s [options] (script.py | notebook.ipynb | -m module | -- command) [ARGS...]",
        description="Run a program on virtual GPUs, and explain its device bugs.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    switch = argparse.BooleanOptionalAction
    add("--gpus", type=program.gpu_count, metavar="N", help="1 to 16, or `real` (default: 1)")
    add("--keep-going", action=switch, help="carry on after a finding, to find them all")
    add("--memory", type=program.memory_size, metavar="SIZE", help="each GPU's memory, such as 8GiB")
    add("--profile", action=switch, help="show copies, waits and peak memory by line")
    add("--coverage", action=switch, help="list the lines that never met a GPU tensor")
    add("--report", type=Path, action="append", default=[], metavar="FILE", help="also write a report")
    config.add_baseline_options(parser)
    return parser


def main(arguments: Sequence[str]) -> int:
    options, command = program.parse(_parser(), arguments)
    policy = config.load(options.baseline, options.update_baseline)
    settings = policy.settings(**vars(options))
    for path in options.report:
        reports.check_destination(path)
    report, setup_errors = launch(command, settings)
    with _uninterrupted():
        conclude(report, policy)
        if report.suppressed and report.program_exit and not report.findings and not settings.keep_going:
            message = "if an accepted finding stopped the program, --keep-going carries on past it"
            report.notes.append(Note("accepted-finding", message))
        for path in options.report:
            reports.write(report, path)
    if setup_errors:
        raise SetupError("\n".join(setup_errors))
    reports.show(report)
    return _end_as(report.exit_status)


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """A second Ctrl-C, meant for the program, must not cost the report."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _end_as(status: int) -> int:
    """Die of the signal that ended the program, as a shell expects."""
    if status < 0:
        import resource  # Windows lacks it, and must get as far as being told so

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core would replace the program's
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status
