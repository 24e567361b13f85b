"""Printing a report. What depends on where the text goes is decided here: colour, and GitHub Actions.

`terminal` draws with `rich`, which is slow to import, so a clean run never loads it.
"""

import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, TextIO

from samedevice.model.findings import Finding
from samedevice.model.report import Report
from samedevice.reports import phrases
from samedevice.reports.escaping import visible
from samedevice.runtime import debug

if TYPE_CHECKING:
    from rich.text import Text


def show(report: Report, *, ran: bool = True, quiet: bool = False) -> None:
    """Print the report to standard error. The options are those of `render`."""
    colour = _has_details(report) and _wants_colour()
    emit(render(report, colour=colour, ran=ran, quiet=quiet, annotated=True), sys.stderr)
    add_to_job_summary(report)


def tell(sentence: str) -> None:
    """Print one line of our own to standard error. It may quote the user's text."""
    emit(_safe_for_log(f"samedevice: {visible(sentence)}\n"), sys.stderr)


def emit(text: str, stream: TextIO | None) -> None:
    """Write to a stream that may lack some characters, or whose reader may have left."""
    if not text or not stream:
        return
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except BrokenPipeError as error:
        debug.show_error("print the report", error)
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python would try again as it exits


def render(
    report: Report, *, colour: bool, ran: bool = True, quiet: bool = False, annotated: bool = False
) -> str:
    """The report as a terminal shows it, in whole lines.

    It ends with its verdict, unless it is `quiet`. `ran` is false for a report that is not of a whole run,
    which is empty if there is nothing to tell. `annotated` adds the commands for GitHub Actions.
    """
    verdict = "" if quiet else phrases.verdict(report, ran=ran)
    if not _has_details(report):
        return f"samedevice: {verdict}\n" if verdict and ran else ""
    from samedevice.reports import terminal

    details = _safe_for_log(terminal.details(report, colour=colour))
    closing = terminal.closing_line(verdict, colour=colour) if verdict else ""
    gap = "\n" if details and closing else ""
    return details + (annotations(report) if annotated else "") + gap + closing


def render_finding(finding: Finding, *, colour: bool) -> str:
    """One finding as a terminal shows it, in whole lines."""
    from samedevice.reports import finding_lines

    return render_lines(finding_lines.draw(finding), colour=colour)


def render_lines(lines: "Iterable[Text]", *, colour: bool) -> str:
    """Styled lines, such as those of `finding_lines`, as a terminal shows them."""
    from samedevice.reports import terminal

    return _safe_for_log(terminal.to_string(lines, colour=colour))


def annotations(report: Report) -> str:
    """Inside GitHub Actions, the lines that mark the report's places in a pull request. Else empty."""
    if not _in_github_actions() or not _has_details(report):
        return ""
    from samedevice.reports import github

    return github.render(report)


def add_to_job_summary(report: Report) -> None:
    """Inside GitHub Actions, append the report to the step's summary. If that fails, the log says so."""
    path = os.environ.get("GITHUB_STEP_SUMMARY")
    if not (path and _in_github_actions() and _has_details(report)):
        return
    from samedevice.reports import job_summary

    try:
        with open(path, "ab") as file:
            if text := job_summary.render(report, job_summary.MAX_BYTES - os.path.getsize(path)):
                file.write(text.encode())
            else:
                tell("cannot add to the job summary: this step has used up GitHub's limit of 1 MiB")
    except OSError as error:
        tell(f"cannot add to the job summary {path}: {error.strerror}")


def _safe_for_log(text: str) -> str:
    if not _in_github_actions():
        return text
    from samedevice.reports import github

    return github.without_commands(text)


def _in_github_actions() -> bool:
    return bool(os.environ.get("GITHUB_ACTIONS"))


def _has_details(report: Report) -> bool:
    return any(
        (report.findings, report.notes, report.limits, report.sections, report.suppressed, report.cards[1:])
    )


def _wants_colour() -> bool:
    from samedevice.reports import terminal

    return terminal.wants_colour(sys.stderr)
