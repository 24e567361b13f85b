"""Showing a report, and writing it to a file. Each format is imported only when it is needed."""

import importlib
import os
import sys
from pathlib import Path
from typing import TextIO

from samedevice.errors import SetupError
from samedevice.files import replace_atomically
from samedevice.model.findings import Finding
from samedevice.model.report import Report

# By file ending, the module whose `render(report) -> str` gives that format.
_FORMATS = {".json": "json", ".sarif": "sarif", ".sarif.json": "sarif", ".html": "html"}

_PROVED_NOTHING = "samedevice: nothing touched a GPU, so this run proved nothing\n"


def check_destination(path: Path) -> None:
    """Refuse, before any work is done, a file that a report could not be written to."""
    _format_of(path)
    folder = Path(os.path.realpath(path)).parent
    if os.path.exists(path) and not os.path.isfile(path):
        raise _refusal(path, "it is not a regular file")
    if not os.path.isdir(folder):
        raise _refusal(path, f"there is no folder {folder}")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise _refusal(path, f"{folder} is not writable")


def write(report: Report, path: Path) -> None:
    """Write the report in the format that the file's ending names."""
    content = importlib.import_module(f"{__name__}.{_format_of(path)}").render(report)
    try:
        replace_atomically(path, content.encode())
    except OSError as error:
        raise _refusal(path, error.strerror or str(error)) from error


def show(report: Report, *, ran: bool = True) -> None:
    """Print the report to standard error. `ran` is false for a report made without running anything."""
    text = render(report, colour=_has_details(report) and _wants_colour(), ran=ran)
    emit(text + annotations(report), sys.stderr)


def emit(text: str, stream: TextIO | None) -> None:
    """Write to a stream that may lack some characters, or whose reader may have left."""
    if text and stream:
        encoding = stream.encoding or "utf-8"
        try:
            stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
            stream.flush()
        except BrokenPipeError:  # or Python would try again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def render(report: Report, *, colour: bool, ran: bool = True) -> str:
    """The report as a terminal shows it, in whole lines. Empty for a clean run."""
    text = ""
    if _has_details(report):
        from samedevice.reports import terminal

        text = terminal.render(report, colour=colour)
    return text + _PROVED_NOTHING if ran and report.device_ops == 0 and not report.findings else text


def render_finding(finding: Finding, *, colour: bool) -> str:
    """One finding as a terminal shows it, in whole lines."""
    from samedevice.reports import finding_lines, terminal

    return terminal.to_string(finding_lines.draw(finding), colour=colour)


def annotations(report: Report) -> str:
    """Inside GitHub Actions, the lines that mark the report's places in a pull request. Else empty."""
    if not os.environ.get("GITHUB_ACTIONS") or not _has_details(report):
        return ""
    from samedevice.reports import github

    return github.render(report)


def _has_details(report: Report) -> bool:
    return any((report.findings, report.notes, report.limits, report.sections, report.suppressed))


def _wants_colour() -> bool:
    from samedevice.reports import terminal

    return terminal.wants_colour(sys.stderr)


def _format_of(path: Path) -> str:
    endings = [ending for ending in _FORMATS if path.name.lower().endswith(ending)]
    if not endings:
        raise _refusal(path, f"its ending must be one of {', '.join(_FORMATS)}")
    return _FORMATS[max(endings, key=len)]


def _refusal(path: Path, reason: str) -> SetupError:
    return SetupError(f"cannot write a report to {path}: {reason}")
