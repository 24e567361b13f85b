"""A finding as lines of styled text. The terminal and the page each give the styles their colours."""

import difflib
import re
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from samedevice.model.findings import Edit, Finding, Remark
from samedevice.model.places import Place
from samedevice.reports import excerpt, words
from samedevice.reports.excerpt import Mark
from samedevice.reports.words import visible

_MOST_ARGUMENTS = 16


def draw(finding: Finding) -> list[Text]:
    return [
        heading(f"error[{finding.code}]", finding.message, "error", strong=True),
        *failure(finding),
        *cause(finding),
        *_path(finding),
        *advice(finding),
    ]


def heading(label: str, text: str, style: str, *, strong: bool = False) -> Text:
    return Text.assemble((visible(label), style), ": ", (visible(text), "strong" if strong else ""))


def located(place: Place | None, marks: Sequence[Mark] = ()) -> list[Text]:
    return [_arrow(words.where(place)), *excerpt.draw(place, marks)] if place else []


def columns(rows: Sequence[Sequence[str]], *, right_aligned: int = 0) -> list[str]:
    """Rows as aligned lines. Columns that are empty throughout take no room."""
    cells = [[visible(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(index: int, cell: str) -> str:
        padding = " " * (widths[index] - cell_len(cell))
        return padding + cell if index < right_aligned else cell + padding

    return ["  ".join(padded(i, cell) for i, cell in enumerate(row) if widths[i]).rstrip() for row in cells]


def failure(finding: Finding) -> list[Text]:
    """The user's line, the library's, and what the operator was given."""
    lines = located(finding.location, _marks(finding))
    if library := words.library_line(finding):
        lines.append(_aside(library))
    if finding.error and finding.error.message != finding.message:
        lines.append(_aside(f"{finding.error.type}: {words.shortened(finding.error.message)}"))
    lines += _arguments(finding)
    if seen := words.occurrences(finding):
        lines.append(_aside(seen))
    return lines


def cause(finding: Finding) -> list[Text]:
    text, place = words.cause(finding), finding.cause
    if text is None:
        return []
    marks = [Mark(place.span)] if place and place.span and place.span.line == place.span.end_line else []
    shown_already = place == finding.location
    return [heading("cause", text, "cause"), *([] if shown_already else located(place, marks))]


def advice(finding: Finding) -> list[Text]:
    """The notes, the remedy for the finding's kind, and the edit that might repair it."""
    lines = []
    for remark in finding.remarks:
        lines.append(heading("note", remark.text, "note"))
        if remark.place not in (finding.location, finding.cause):
            lines += located(remark.place)
    if remedy := words.remedy(finding):
        first, *rest = _wrapped(remedy)
        lines += [heading("help", first, "note"), *(Text(f"      {line}") for line in rest)]
    if suggestion := finding.suggestion:
        lines.append(heading(f"fix ({words.trust(suggestion)})", suggestion.description, "fix"))
        for edit in suggestion.edits:
            lines += [_arrow(f"{words.file_name(edit.file)}:{edit.line}"), *_difference(edit)]
    return lines


def _wrapped(sentence: str) -> list[str]:
    """Lines that never break inside backticks, so that code can be copied."""
    joined = re.sub(r"`[^`]*`", lambda code: code[0].replace(" ", "\0"), sentence)
    lines = textwrap.wrap(joined, 104, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]


def _arrow(text: str) -> Text:
    return Text.assemble(("  -->", "gutter"), " ", visible(text))


def _aside(text: str) -> Text:
    return Text.assemble(("   =", "gutter"), " ", visible(text))


def _marks(finding: Finding) -> list[Mark]:
    marks = [
        Mark(
            each.span, f"{each.device} {words.tensor_type(each)}".strip(), "stray" if each.stray else "other"
        )
        for each in finding.arguments
        if each.span
    ]
    span = finding.location.span if finding.location else None
    return [Mark(span)] if not marks and span and span.line == span.end_line else marks


def _arguments(finding: Finding) -> list[Text]:
    operator = f"`{finding.operator}`" if finding.operator else "the operator"
    if not finding.arguments:
        return [_aside(f"the operator is {operator}")] if finding.operator else []
    # A list can hold thousands of tensors. The first strays among them are shown wherever they are.
    strays = [index for index, each in enumerate(finding.arguments) if each.stray][: _MOST_ARGUMENTS // 2]
    kept = list(dict.fromkeys([*strays, *range(len(finding.arguments))]))[:_MOST_ARGUMENTS]
    shown = [finding.arguments[index] for index in sorted(kept)]
    verdict = f"<- should be on {finding.wanted_device}" if finding.wanted_device else "<- the stray"
    rows = [
        (each.name, each.device, words.tensor_type(each), each.known_as or "", verdict if each.stray else "")
        for each in shown
    ]
    lines = [_aside(f"{operator} was given")]
    for argument, row in zip(shown, columns(rows), strict=True):
        lines.append(Text.assemble("       ", (row, "stray" if argument.stray else "")))
    if hidden := len(finding.arguments) - len(shown):
        lines.append(Text(f"       and {hidden:,} more"))
    return lines


def _path(finding: Finding) -> list[Text]:
    lines = {(step.place.file, step.place.line) if step.place else None for step in finding.path}
    if not lines or (finding.cause and lines == {(finding.cause.file, finding.cause.line)}):
        return []

    def row(number: int, step: Remark) -> tuple[str, str, str]:
        return f"{number}.", words.where(step.place) if step.place else "", step.text

    steps = columns([row(number, step) for number, step in enumerate(finding.path, 1)], right_aligned=1)
    return [heading("path", "what happened to the stray", "cause"), *(Text(f"   {s}") for s in steps)]


def _difference(edit: Edit) -> list[Text]:
    before, after = (
        text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
        for text in (edit.before, edit.after)
    )
    styles = {"-": "removed", "+": "added"}
    rows = list(difflib.unified_diff(before, after, n=len(before) + len(after), lineterm=""))[3:]
    return [
        Text.assemble((f"   {row[0]} {excerpt.source_text(row[1:])}".rstrip(), styles.get(row[0], "")))
        for row in rows
    ]
