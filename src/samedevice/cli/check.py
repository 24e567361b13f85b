"""`samedevice check`."""

import sys
from collections.abc import Sequence

from samedevice import reports
from samedevice.check.discovery import source_files
from samedevice.check.file_checks import check_files
from samedevice.cli.parser import Parser
from samedevice.config.options import Surface
from samedevice.config.project import Project
from samedevice.model.codes import Code
from samedevice.model.report import ExitStatus


def _parser() -> Parser:
    parser = Parser(
        prog="samedevice check",
        description="Find the plain device bugs in PyTorch source, without running it.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="a Python file, a notebook, or a folder of them"
    )
    parser.add_options(Surface.CHECK)
    return parser


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    project = Project.load(options.baseline, options.update_baseline)
    for path in options.report:
        reports.check_destination(path)
    files = source_files(options.paths, project.excludes)
    report = check_files(files)
    project.apply(report)
    for path in options.report:
        reports.write(report, path)
    reports.show(report, ran=False)
    if not files:
        print("samedevice: there was no Python file or notebook to check", file=sys.stderr)
    incomplete = any(note.code is Code.NOT_CHECKED for note in report.notes)
    return report.exit_status or (ExitStatus.USAGE if incomplete else ExitStatus.OK)
