"""Annotations for GitHub Actions, as workflow commands."""

from samedevice.model.places import Place
from samedevice.model.report import Report
from samedevice.reports import words
from samedevice.reports.words import visible

_IN_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def render(report: Report) -> str:
    lines = []
    for finding in report.findings:
        failure, cause = finding.location, finding.cause
        lines.append(_command("error", finding.code, words.whole_story(finding), failure))
        # A pull request often touches the cause and not the line that fails.
        if cause and failure and (cause.file, cause.line) != (failure.file, failure.line):
            story = f"{visible(words.cause(finding) or '')}\n{visible(finding.message)}"
            story += f" ({visible(words.where(failure))})"
            lines.append(_command("warning", f"cause of {finding.code}", story, cause))
    for sentence, limit in words.grouped_limits(report):
        level = "error" if limit.test is None else "warning"
        lines.append(_command(level, "limit", visible(sentence), limit.place))
    lines += [_command("notice", note.code, visible(note.message), note.place) for note in report.notes]
    return "".join(lines)


def _command(level: str, title: str, message: str, place: Place | None) -> str:
    properties: dict[str, object] = {}
    if place:
        notebook = words.notebook_of(place.file)
        if file := words.relative(notebook or place.file, words.repository_root()):
            properties["file"] = file
        if file and not notebook:
            properties |= _position(place)
        else:
            message = f"{visible(words.where(place))}\n{message}"
    properties["title"] = f"samedevice: {title}"
    listed = ",".join(f"{key}={visible(str(v)).translate(_IN_PROPERTY)}" for key, v in properties.items())
    return f"::{level} {listed}::{message.translate(_IN_MESSAGE)}\n"


def _position(place: Place) -> dict[str, int]:
    span = place.span
    if span is None:
        return {"line": place.line}
    lines = {"line": span.line, "endLine": span.end_line}
    # GitHub takes columns on one line only.
    return (
        lines | {"col": span.column + 1, "endColumn": span.end_column}
        if span.line == span.end_line
        else lines
    )
