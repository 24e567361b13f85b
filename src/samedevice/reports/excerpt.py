"""A few lines of source, with expressions underlined."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.text import Text

from samedevice.model.places import Place, Span
from samedevice.reports.escaping import visible

_MOST_LINES = 6
_MOST_CHARACTERS = 200


@dataclass(frozen=True)
class Mark:
    """An expression to underline, and the words to put beside the underline."""

    span: Span
    label: str = ""
    style: str = "stray"  # or `other`, which is underlined with dashes


def source_text(code: str) -> str:
    """Source code as it is safe to show, with spaces for tabs."""
    return visible(code.replace("\t", "    "))


def gutter(*parts: str | Text | tuple[str, str]) -> Text:
    """A line of an excerpt, behind its bar."""
    line = Text.assemble(("   |", "gutter"), " ", *parts)
    line.rstrip()
    return line


def draw(place: Place, marks: Sequence[Mark] = ()) -> list[Text]:
    """The place's source as it was when it ran. Marks that do not fit that source are left out."""
    if not place.source:
        return []
    first = place.span.line if place.span else place.line
    lines = dict(enumerate(place.source.replace("\r\n", "\n").rstrip("\r\n").split("\n"), first))
    shown = set(lines)
    if len(shown) > _MOST_LINES:
        shown &= {first, first + 1, max(lines), place.line, *(mark.span.line for mark in marks)}
    drawn = []
    for number, line in lines.items():
        if number in shown:
            drawn += _draw_line(line, [mark for mark in marks if mark.span.line == number])
        elif number - 1 in shown:
            drawn.append(gutter(("...", "gutter")))
    return drawn


def _draw_line(line: str, marks: list[Mark]) -> list[Text]:
    """One line of source, and below it any underlines and labels. A long line is cut around the stray."""
    ranges = _ranges(line, marks)
    focus = next((start for start, _, mark in ranges if mark.style == "stray"), 0)
    left = max(0, min(focus - _MOST_CHARACTERS // 2, len(line) - _MOST_CHARACTERS))
    right = left + _MOST_CHARACTERS

    code, underline = Text("..." if left else ""), Text()
    labels = []  # each mark, with the column of the screen where its underline starts
    position = left
    for start, end, mark in ranges:
        if left <= start < right:
            code.append(source_text(line[position:start]))
            column, position = code.cell_len, min(end, right)
            expression = source_text(line[start:position])
            code.append(expression, mark.style)
            underline.append(" " * (column - underline.cell_len))
            underline.append(("^" if mark.style == "stray" else "-") * cell_len(expression), mark.style)
            labels.append((column, mark))
    code.append(source_text(line[position:right]) + ("..." if len(line) > right else ""))
    if not labels:
        return [gutter(code)]

    _, last = labels.pop()
    underline.append(f" {visible(last.label)}".rstrip(), last.style)
    earlier_labels = [(column, mark) for column, mark in labels if mark.label]
    return [gutter(code), gutter(underline), *_hanging(earlier_labels)]


def _ranges(line: str, marks: list[Mark]) -> list[tuple[int, int, Mark]]:
    """The marks' columns from left to right. Of marks that overlap, the stray's stays."""
    ranges: list[tuple[int, int, Mark]] = []
    for mark in sorted(marks, key=lambda mark: mark.style != "stray"):
        start, end = mark.span.column, len(line.rstrip())
        if mark.span.end_line == mark.span.line:
            end = min(end, mark.span.end_column)
        if 0 <= start < end and all(end <= left or right <= start for left, right, _ in ranges):
            ranges.append((start, end, mark))
    return sorted(ranges, key=operator.itemgetter(0))


def _hanging(labels: list[tuple[int, Mark]]) -> list[Text]:
    """Labels below their underlines, rightmost first, with a bar down to each one still to come."""
    rows = []
    for count in range(len(labels), 0, -1):
        row = Text()
        for index, (column, mark) in enumerate(labels[:count], 1):
            row.append(" " * (column - row.cell_len))
            row.append(visible(mark.label) if index == count else "|", mark.style)
        rows.append(gutter(row))
    return rows
