"""`samedevice fix`."""

import dataclasses
import signal
import sys
from collections.abc import Sequence

from samedevice import reports
from samedevice.cli import program
from samedevice.cli.parser import Parser
from samedevice.config.options import Surface
from samedevice.config.project import Project
from samedevice.fix import summary
from samedevice.fix.search import Search
from samedevice.fix.workspace import Workspace
from samedevice.reports import phrases
from samedevice.reports.escaping import visible
from samedevice.runner.trials import TrialRunner

_LINES_OF_OUTPUT = 10  # shown of a program that fails for a reason of its own


def _parser() -> Parser:
    parser = Parser(
        prog="samedevice fix",
        usage="%(prog)s [options] (script.py | -m module | -- command) [ARGS...]",
        description="Repair a PyTorch program's device bugs, and prove each repair by running the program.",
        allow_abbrev=False,
    )
    parser.add_options(Surface.FIX)
    return parser


def main(arguments: Sequence[str]) -> int:
    options, command = program.parse(_parser(), arguments)
    # Findings in the baseline are known, not wanted: they are repaired too.
    project = dataclasses.replace(Project.load(), baseline=None)
    settings = project.settings(gpus=options.gpus, keep_going=False, profile=False, coverage=False)
    for path in options.report:
        reports.check_destination(path)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)  # so that the trial is cleared up

    _tell("samedevice: running the program several times, with no input and with its output hidden")
    search = Search(TrialRunner(command, settings), project.unaccepted, _tell, options.max_runs)
    end = search.run()
    report = summary.report(search, end)
    report.notes = project.wanted_notes(report.notes)
    _print_diff(end.workspace)
    try:
        if options.write:
            end.workspace.write()
    finally:
        for path in options.report:
            reports.write(report, path)
    reports.show(report)
    if end.outcome.other_failures:
        _tell("samedevice: the program also fails for a reason that is no device bug; its output ends:")
        for line in end.outcome.output.splitlines()[-_LINES_OF_OUTPUT:]:
            _tell(f"  | {line}")
    if end.repairs:
        done = "written" if options.write else "not written: add --write, or apply the diff"
        _tell(f"samedevice: {phrases.counted(len(end.repairs), 'repair')} proved by running, and {done}")
    status = report.exit_status
    return status if status >= 0 else 128 - status  # as a shell gives it for a signal


def _tell(line: str) -> None:
    print(visible(line), file=sys.stderr, flush=True)


def _print_diff(workspace: Workspace) -> None:
    """Print the patch: exactly for a pipe or a file, and made safe for a terminal."""
    diff = workspace.diff()
    if sys.stdout.isatty():  # source may hold control characters, and need not be in the terminal's encoding
        lines = [visible(line.decode(errors="replace")) + "\n" for line in diff.splitlines()]
        diff = "".join(lines).encode(sys.stdout.encoding, "backslashreplace")
    sys.stdout.buffer.write(diff)
    sys.stdout.buffer.flush()
