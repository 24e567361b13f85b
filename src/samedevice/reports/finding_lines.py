"""A finding as lines of styled text. The terminal and the page each give the styles their colours."""

import difflib
import re
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from samedevice.model.findings import Argument, Edit, Finding, Remark, RemarkKind
from samedevice.model.places import Place
from samedevice.reports import excerpt, paths, phrases
from samedevice.reports.escaping import visible
from samedevice.reports.excerpt import Mark

_MOST_ARGUMENTS = 16
_ADVICE_WIDTH = 104


def draw(finding: Finding) -> list[Text]:
    """The whole finding."""
    return [
        heading(f"error[{finding.code}]", finding.message, "error", strong=True),
        *failure(finding),
        *cause(finding),
        *_path(finding),
        *advice(finding),
    ]


def heading(label: str, text: str, style: str, *, strong: bool = False) -> Text:
    """`label: text`, with the label in `style`."""
    return Text.assemble((visible(label), style), ": ", (visible(text), "strong" if strong else ""))


def located(place: Place | None, marks: Sequence[Mark] = ()) -> list[Text]:
    """An arrow to a place, and its source."""
    return [_arrow(phrases.where(place)), *excerpt.draw(place, marks)] if place else []


def columns(rows: Sequence[Sequence[str]], *, right_aligned: int = 0) -> list[str]:
    """Rows as aligned lines. Columns that are empty throughout take no room."""
    cells = [[visible(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(index: int, cell: str) -> str:
        padding = " " * (widths[index] - cell_len(cell))
        return padding + cell if index < right_aligned else cell + padding

    def line(row: list[str]) -> str:
        return "  ".join(padded(index, cell) for index, cell in enumerate(row) if widths[index]).rstrip()

    return [line(row) for row in cells]


def failure(finding: Finding) -> list[Text]:
    """The user's line, the library's, and what the operator was given."""
    lines = located(finding.location, _marks(finding))
    if library := phrases.library_line(finding):
        lines.append(_aside(library))
    if finding.error and finding.error.message != finding.message:
        lines.append(_aside(f"{finding.error.type}: {phrases.shortened(finding.error.message)}"))
    lines += _arguments(finding)
    if seen := phrases.occurrences(finding):
        lines.append(_aside(seen))
    return lines


def cause(finding: Finding) -> list[Text]:
    """Why it failed, and the line to change unless that is the one that failed."""
    text, place = phrases.cause(finding), finding.cause
    if text is None:
        return []
    lines = [heading("cause", text, "cause")]
    if place != finding.location:
        lines += located(place, _whole_expression(place))
    return lines


def advice(finding: Finding) -> list[Text]:
    """The notes, any reproducer, the advice, and the edit that might repair it."""
    lines = []
    for remark in finding.notes:
        is_about_library = remark.kind is RemarkKind.LIBRARY
        lines.append(heading(phrases.label(remark), remark.text, "cause" if is_about_library else "note"))
        if remark.place not in (finding.location, finding.cause):
            lines += located(remark.place)
    if finding.reproducer:
        lines.append(heading("reproduce", "with a GPU, or under `samedevice run`", "note"))
        lines += [Text(f"      {visible(line)}".rstrip()) for line in finding.reproducer.split("\n")]
    if finding.advice:
        first, *rest = _wrapped(finding.advice)
        lines += [heading("help", first, "note"), *(Text(f"      {line}") for line in rest)]
    if suggestion := finding.suggestion:
        lines.append(heading(f"fix ({phrases.NOT_VERIFIED})", suggestion.description, "fix"))
        for edit in suggestion.edits:
            lines += [_arrow(f"{paths.file_name(edit.file)}:{edit.line}"), *_difference(edit)]
    return lines


def _wrapped(sentence: str) -> list[str]:
    """Lines that never break inside backticks, so that code can be copied."""
    joined = re.sub(r"`[^`]*`", lambda code: code[0].replace(" ", "\0"), sentence)
    lines = textwrap.wrap(joined, _ADVICE_WIDTH, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]


def _arrow(text: str) -> Text:
    return Text.assemble(("  -->", "gutter"), " ", visible(text))


def _aside(text: str) -> Text:
    return Text.assemble(("   =", "gutter"), " ", visible(text))


def _marks(finding: Finding) -> list[Mark]:
    """What to underline in the failing line: the operator's arguments, or else the whole expression."""
    marks = []
    for argument in finding.arguments:
        if argument.span:
            label = f"{argument.device} {phrases.tensor_type(argument)}".strip()
            marks.append(Mark(argument.span, label, "stray" if argument.stray else "other"))
    return marks or _whole_expression(finding.location)


def _whole_expression(place: Place | None) -> list[Mark]:
    """A mark under the expression that ran at a place, if that fits on one line."""
    span = place.span if place else None
    return [Mark(span)] if span and span.line == span.end_line else []


def _arguments(finding: Finding) -> list[Text]:
    """A table of what the operator was given."""
    operator = f"`{finding.operator}`" if finding.operator else "the operator"
    if not finding.arguments:
        return [_aside(f"the operator is {operator}")] if finding.operator else []
    pointer = f"<- should be on {finding.wanted_device}" if finding.wanted_device else "<- the stray"

    def cells(argument: Argument) -> list[str]:
        facts = [argument.name, argument.device, phrases.tensor_type(argument), argument.known_as or ""]
        return [*facts, pointer if argument.stray else ""]

    shown = _arguments_to_show(finding.arguments)
    lines = [_aside(f"{operator} was given")]
    for argument, row in zip(shown, columns([*map(cells, shown)]), strict=True):
        lines.append(Text.assemble("       ", (row, "stray" if argument.stray else "")))
    if hidden := len(finding.arguments) - len(shown):
        lines.append(Text(f"       and {hidden:,} more"))
    return lines


def _arguments_to_show(arguments: list[Argument]) -> list[Argument]:
    """The first few arguments, and the first strays wherever they are. A list can hold thousands."""
    strays = [index for index, argument in enumerate(arguments) if argument.stray]
    by_importance = dict.fromkeys([*strays[: _MOST_ARGUMENTS // 2], *range(len(arguments))])
    return [arguments[index] for index in sorted(list(by_importance)[:_MOST_ARGUMENTS])]


def _path(finding: Finding) -> list[Text]:
    """The stray's history, unless all of it is on the line of the cause."""
    lines = {(step.place.file, step.place.line) if step.place else None for step in finding.path}
    if not lines or (finding.cause and lines == {(finding.cause.file, finding.cause.line)}):
        return []

    def row(number: int, step: Remark) -> tuple[str, str, str]:
        return f"{number}.", phrases.where(step.place) if step.place else "", step.text

    steps = columns([row(number, step) for number, step in enumerate(finding.path, 1)], right_aligned=1)
    return [heading("path", "what happened to the stray", "cause"), *(Text(f"   {step}") for step in steps)]


def _difference(edit: Edit) -> list[Text]:
    """An edit as the rows of a diff, without its headers."""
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
