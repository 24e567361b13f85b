"""`samedevice run`."""

import os
import signal
from collections.abc import Sequence
from pathlib import Path

from samedevice import reports
from samedevice.cli import Parser, program
from samedevice.errors import SetupError
from samedevice.session.launch import launch
from samedevice.session.settings import Settings


def _parser() -> Parser:
    parser = Parser(
        prog="samedevice run",
        usage="%(prog)s [options] (script.py | -m module | -- command) [ARGS...]",
        description="Run a program on virtual GPUs, and explain its device bugs.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--gpus", type=program.gpu_count, default=1, metavar="N", help="1 to 16, or `real` (default: 1)")
    add("--keep-going", action="store_true", help="carry on after a finding, to find them all")
    add("--memory", type=program.memory_size, metavar="SIZE", help="each GPU's memory, such as 8GiB")
    add("--profile", action="store_true", help="show copies, waits and peak memory by line")
    add("--coverage", action="store_true", help="list the lines that never met a GPU tensor")
    add("--report", type=Path, action="append", default=[], metavar="FILE", help="also write a report")
    return parser


def main(arguments: Sequence[str]) -> int:
    options, command = program.parse(_parser(), arguments)
    real = options.gpus == "real"
    settings = Settings(
        gpus=1 if real else options.gpus,
        real=real,
        keep_going=options.keep_going,
        memory=options.memory,
        profile=options.profile,
        coverage=options.coverage,
    )
    for path in options.report:
        reports.check_destination(path)
    report, setup_errors = launch(command, settings)
    for path in options.report:
        reports.write(report, path)
    if setup_errors:
        raise SetupError("\n".join(setup_errors))
    reports.show(report)
    return _end_as(report.exit_status)


def _end_as(status: int) -> int:
    """Die of the signal that ended the program, as a shell expects."""
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status
