"""The report for a terminal or a log."""

import io
from collections.abc import Iterable, Iterator
from typing import IO

from rich.console import Console
from rich.text import Text
from rich.theme import Theme

from samedevice.model import lifting, shortening
from samedevice.model.lifting import NotLifted
from samedevice.model.report import Report
from samedevice.model.shortening import Shortening
from samedevice.reports import finding_lines, paths, phrases, sections
from samedevice.reports.finding_lines import columns, heading, located

_STYLES = {
    "error": "bold red",
    "limit": "bold magenta",
    "cause": "bold yellow",
    "note": "bold cyan",
    "fix": "bold green",
    "strong": "bold",
    "gutter": "bold blue",
    "stray": "red",
    "other": "cyan",
    "removed": "red",
    "added": "green",
}
_MOST_PROFILE_LINES = 15
_MOST_NOT_LIFTED = 10


def wants_colour(stream: IO[str] | None) -> bool:
    """Whether the stream is a terminal that shows colour, unless `NO_COLOR` or `FORCE_COLOR` decides."""
    console = Console(file=stream, force_jupyter=False)
    return console.color_system is not None and not console.no_color


def details(report: Report, *, colour: bool) -> str:
    """All of the report but its closing line, with an empty line between its parts."""
    return "\n".join(to_string(block, colour=colour) for block in _blocks(report))


def closing_line(verdict: str, *, colour: bool) -> str:
    return to_string([heading("samedevice", verdict, "strong")], colour=colour)


def to_string(lines: Iterable[Text], *, colour: bool) -> str:
    """Styled lines as text. They are never wrapped, so that underlines stay below their code."""
    output = io.StringIO()
    console = Console(
        file=output,
        theme=Theme(_STYLES, inherit=False),
        color_system="standard" if colour else None,
        force_jupyter=False,
        no_color=False,
        soft_wrap=True,
    )
    console.print(Text("\n").join(lines))
    return output.getvalue()


def markdown(page: str) -> str:
    """A code's page, formatted for the terminal."""
    from rich.markdown import Markdown

    console = Console(force_jupyter=False)
    with console.capture() as capture:
        console.print(Markdown(page, code_theme="ansi_dark"), width=min(console.width, 110))
    return capture.get()


def _blocks(report: Report) -> Iterator[list[Text]]:
    if coverage := sections.coverage(report):
        yield _coverage(coverage)
    if profile := sections.profile(report):
        yield _profile(profile)
    if (lifted := lifting.of(report)) and lifted.not_lifted:
        yield _not_lifted(lifted.not_lifted)
    if quick := shortening.of(report):
        yield _quick(quick)
    for note in report.notes:
        yield [heading(f"note[{note.code}]", note.message, "note"), *located(note.place)]
    yield from map(finding_lines.draw, report.findings)
    for sentence, limit in phrases.grouped_limits(report):
        yield [heading("limit", sentence, "limit", strong=True), *located(limit.place)]
    if len(report.cards) > 1:
        rows = columns([(card.card, phrases.verdict_on(card)) for card in report.cards])
        yield [heading("cards", "the verdict on each", "note"), *(Text(f"   {row}") for row in rows)]


def _not_lifted(tests: list[NotLifted]) -> list[Text]:
    rows = columns([(entry.test or "the program", entry.reason) for entry in tests[:_MOST_NOT_LIFTED]])
    if hidden := len(tests) - len(rows):
        rows.append(f"and {hidden:,} more, which a JSON or HTML report lists")
    title = "these keep the outcome that they have on the CPU"
    return [heading("not lifted", title, "note"), *(Text(f"   {row}") for row in rows)]


def _quick(quick: Shortening) -> list[Text]:
    rows = [
        (f"{paths.file_name(loop.place.file)}:{loop.place.line}", phrases.rounds_of(loop))
        for loop in quick.loops
    ]
    return [
        heading("quick", phrases.what_quick_left_out(quick), "note"),
        *(Text(f"   {row}") for row in columns(rows)),
    ]


def _coverage(coverage: sections.Coverage) -> list[Text]:
    missed = coverage.cpu_only_lines
    rows = [(paths.file_name(file), sections.line_ranges(lines)) for file, lines in missed.items()]
    sentence = coverage.sentence + ("; these never did:" if rows else "")
    return [heading("coverage", sentence, "note"), *(Text(f"   {row}") for row in columns(rows))]


def _profile(profile: sections.Profile) -> list[Text]:
    rows = []
    if profile.lines:
        # A line that only waits copies almost nothing, and must not be crowded out by those that copy.
        most_waits = sorted(profile.lines, key=lambda cost: -cost.waits)[: _MOST_PROFILE_LINES // 3]
        kept = [cost for cost in most_waits if cost.waits]
        kept += [cost for cost in profile.lines if cost not in kept][: _MOST_PROFILE_LINES - len(kept)]
        rows = columns(sections.cost_table([cost for cost in profile.lines if cost in kept]), right_aligned=4)
        if hidden := len(profile.lines) - len(kept):
            rows.append(f"and {hidden:,} more, which a JSON or HTML report lists")
    rows += [f"peak memory on {gpu.device}: {phrases.size(gpu.peak_bytes)}" for gpu in profile.gpus]
    title = "copies and forced waits by line" if profile.lines else "no copies and no forced waits"
    return [heading("profile", title, "note"), *(Text(f"   {row}") for row in rows)]
