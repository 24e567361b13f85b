"""Annotations for GitHub Actions, as workflow commands."""

import re

from samedevice.model.places import Place, notebook_of, same_line
from samedevice.model.report import Report
from samedevice.reports import paths, phrases
from samedevice.reports.escaping import visible

_IN_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def render(report: Report) -> str:
    """One command for each finding, cause, limit and note."""
    lines = []
    for finding in report.findings:
        failure, cause = finding.location, finding.cause
        lines.append(_command("error", finding.code, phrases.whole_story(finding), failure))
        # A pull request often touches the cause and not the line that fails.
        if cause and failure and not same_line(cause, failure):
            story = f"{visible(phrases.cause(finding) or '')}\n{visible(finding.message)}"
            story += f" ({visible(phrases.where(failure))})"
            lines.append(_command("warning", f"cause of {finding.code}", story, cause))
    for sentence, limit in phrases.grouped_limits(report):
        level = "error" if limit.test is None else "warning"
        lines.append(_command(level, "limit", visible(sentence), limit.place))
    lines += [_command("notice", note.code, visible(note.message), note.place) for note in report.notes]
    return "".join(lines)


def without_commands(text: str) -> str:
    """Put a backslash into whatever GitHub's runner would obey in a log, which quotes the user's source.

    That is `::name::` at the start of a line, and `##[name]` anywhere in it.
    """
    return re.sub(r"(?m)^([^\S\n]*)::", r"\1\\::", text).replace("##[", "##\\[")


def _command(level: str, title: str, message: str, place: Place | None) -> str:
    properties: dict[str, object] = {}
    if place:
        notebook = notebook_of(place.file)
        if file := paths.relative(notebook or place.file, paths.repository_root()):
            properties["file"] = file
        if file and not notebook:
            properties |= _position(place)
        else:
            message = f"{visible(phrases.where(place))}\n{message}"
    properties["title"] = f"samedevice: {title}"
    listed = ",".join(
        f"{key}={visible(str(value)).translate(_IN_PROPERTY)}" for key, value in properties.items()
    )
    return f"::{level} {listed}::{message.translate(_IN_MESSAGE)}\n"


def _position(place: Place) -> dict[str, int]:
    span = place.span
    if span is None:
        return {"line": place.line}
    position = {"line": span.line, "endLine": span.end_line}
    if span.line == span.end_line:  # GitHub takes columns on one line only
        position |= {"col": span.column + 1, "endColumn": span.end_column}
    return position
