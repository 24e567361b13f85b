"""`samedevice check`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from samedevice import config, reports
from samedevice.check import NOT_CHECKED, check_files
from samedevice.check.discovery import source_files
from samedevice.cli import Parser
from samedevice.model.findings import ExitStatus


def _parser() -> Parser:
    parser = Parser(
        prog="samedevice check",
        description="Find the plain device bugs in PyTorch source, without running it.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="a Python file, a notebook, or a folder of them")
    add("--report", type=Path, action="append", default=[], metavar="FILE", help="also write a report")
    config.add_baseline_options(parser)
    return parser


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    policy = config.load(options.baseline, options.update_baseline)
    for path in options.report:
        reports.check_destination(path)
    files = source_files(options.paths, policy.excludes)
    report = check_files(files)
    policy.apply(report)
    for path in options.report:
        reports.write(report, path)
    reports.show(report, ran=False)
    if not files:
        print("samedevice: there was no Python file or notebook to check", file=sys.stderr)
    incomplete = any(note.code == NOT_CHECKED for note in report.notes)
    return report.exit_status or (ExitStatus.USAGE if incomplete else ExitStatus.OK)
