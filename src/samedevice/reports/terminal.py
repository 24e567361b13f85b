"""The report for a terminal or a log."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from typing import IO

from rich.console import Console
from rich.text import Text
from rich.theme import Theme

from samedevice.model.report import Report
from samedevice.reports import finding_lines, sections, words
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


def wants_colour(stream: IO[str] | None) -> bool:
    console = Console(file=stream, force_jupyter=False)
    return console.color_system is not None and not console.no_color


def render(report: Report, *, colour: bool) -> str:
    return "\n".join(to_string(block, colour=colour) for block in _blocks(report))


def to_string(lines: Iterable[Text], *, colour: bool) -> str:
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
    return _without_commands(output.getvalue()) if os.environ.get("GITHUB_ACTIONS") else output.getvalue()


def markdown(page: str) -> str:
    from rich.markdown import Markdown

    console = Console(force_jupyter=False)
    with console.capture() as capture:
        console.print(Markdown(page, code_theme="ansi_dark"), width=min(console.width, 110))
    return capture.get()


def _without_commands(text: str) -> str:
    """GitHub's runner obeys `::name::` at the start of a line, and `##[name]` anywhere in it."""
    return re.sub(r"(?m)^([^\S\n]*)::", r"\1\\::", text).replace("##[", "##\\[")


def _blocks(report: Report) -> Iterator[list[Text]]:
    if coverage := sections.coverage(report):
        yield _coverage(coverage)
    if profile := sections.profile(report):
        yield _profile(profile)
    for note in report.notes:
        yield [heading(f"note[{note.code}]", note.message, "note"), *located(note.place)]
    yield from map(finding_lines.draw, report.findings)
    for sentence, limit in words.grouped_limits(report):
        yield [heading("limit", sentence, "limit", strong=True), *located(limit.place)]
    hint = f" (see `samedevice explain {report.findings[0].code}`)" if report.findings else ""
    yield [heading("samedevice", words.summary(report) + hint, "strong")]


def _coverage(coverage: sections.Coverage) -> list[Text]:
    rows = [(words.file_name(file), sections.line_ranges(n)) for file, n in coverage.cpu_only_lines.items()]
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
    rows += [f"peak memory on cuda:{gpu.index}: {words.size(gpu.peak_bytes)}" for gpu in profile.gpus]
    title = "copies and forced waits by line" if profile.lines else "no copies and no forced waits"
    return [heading("profile", title, "note"), *(Text(f"   {row}") for row in rows)]
