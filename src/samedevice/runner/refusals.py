"""Reporting the writes that the scratch file system refused."""

from samedevice.model.codes import Code
from samedevice.model.report import Limit, Note, Report
from samedevice.runner.scratch.plan import Refusal


def add_to(report: Report, refusals: list[Refusal]) -> None:
    """A program may get by without a write. If it fails instead, that is our limit and not its fault."""
    for path, reason in refusals:
        report.notes.append(Note(Code.WRITE_REFUSED, f"a write to {path} was refused, since {reason}"))
    if refusals and report.program_exit and not report.findings:
        report.limits.append(Limit(f"a write to {refusals[-1].path}"))
