"""The report as one HTML page, which runs no script and loads nothing."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from samedevice.model import lifting, shortening
from samedevice.model.findings import Finding
from samedevice.model.places import Place
from samedevice.model.report import Report
from samedevice.model.shortening import Shortening
from samedevice.reports import drawings, finding_lines, paths, phrases, sections
from samedevice.reports.markup import Markup, prose, styled, tag
from samedevice.version import __version__

_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""


def render(report: Report) -> str:
    title = f"samedevice: {phrases.summary(report)}"
    style = Markup(Path(__file__).with_name("html.css").read_text(encoding="utf-8"))
    body = tag("main", tag("h1", title), *_parts(report), tag("footer", f"samedevice {__version__}"))
    return f"{_HEAD}{tag('title', title)}{tag('style', style)}{body}</html>\n"


def _parts(report: Report) -> Iterator[Markup]:
    if report.program_exit is not None:
        operators = phrases.counted(report.device_ops, "operator")
        yield tag(
            "p.facts", f"{operators} ran on a GPU. The program's exit status was {report.program_exit}."
        )
    if not report.device_ops and not report.findings:
        yield tag(
            "p.warning", "Nothing ran on a GPU, so this report does not prove that the code works on one."
        )
    if len(report.cards) > 1:
        rows = [tag("tr", tag("td", card.card), tag("td", phrases.verdict_on(card))) for card in report.cards]
        yield tag("section", tag("h2", "Cards"), tag("table", *rows))
    if len(report.findings) > 1:
        links = [
            tag("li", tag("a", finding.code, href=f"#finding-{number}"), " ", prose(finding.message))
            for number, finding in enumerate(report.findings, 1)
        ]
        yield tag("ol.contents", *links)
    for number, finding in enumerate(report.findings, 1):
        yield tag("section.finding", *_finding(finding), id=f"finding-{number}")
    if limits := [_remark("limit", text, limit.place) for text, limit in phrases.grouped_limits(report)]:
        yield tag("section", tag("h2", "Limits"), *limits)
    if notes := [_remark(note.code, note.message, note.place) for note in report.notes]:
        yield tag("section", tag("h2", "Notes"), *notes)
    if lifted := lifting.of(report):
        yield tag("section", tag("h2", "Lifting"), *_lifting(lifted))
    if quick := shortening.of(report):
        yield tag("section", tag("h2", "Quick run"), *_quick(quick))
    if profile := sections.profile(report):
        yield tag("section", tag("h2", "Profile"), *_profile(profile))
    if coverage := sections.coverage(report):
        yield tag("section", tag("h2", "GPU coverage"), *_coverage(coverage))


def _finding(finding: Finding) -> Iterator[Markup]:
    yield tag("h2", tag("span.badge", finding.code), " ", prose(finding.message))
    yield styled(
        [*finding_lines.failure(finding), *finding_lines.cause(finding), *finding_lines.advice(finding)]
    )
    panels = []
    if finding.path or finding.cause not in (None, finding.location):
        title = "The stray's path" if finding.path else "From cause to failure"
        panels.append(tag("div", tag("h3", title), drawings.stray_path(finding)))
    if finding.modules:
        panels.append(tag("div", tag("h3", "Modules by device"), drawings.module_tree(finding.modules)))
    if panels:
        yield tag("div.panels", *panels)
    if finding.error:
        lines = [line for place in finding.stack for line in finding_lines.located(place)]
        message = f"{finding.error.type}: {finding.error.message}".split("\n")
        text = tag("pre", *(part for line in message for part in (line, Markup("\n"))))
        yield tag("details", tag("summary", "The whole stack and error"), styled(lines), text)
    if len(finding.tests) > 1:
        tests = tag("ul", *(tag("li", tag("code", test)) for test in finding.tests))
        yield tag("details", tag("summary", phrases.counted(len(finding.tests), "test")), tests)


def _remark(label: str, text: str, place: Place | None) -> Markup:
    return tag(
        "div", tag("p", tag("span.badge", label), " ", prose(text)), styled(finding_lines.located(place))
    )


def _table(kind: str, rows: Sequence[Sequence[str]]) -> Markup:
    head = tag("tr", *(tag("th", cell) for cell in rows[0]))
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows[1:])
    return tag("div.scrolls", tag(f"table.{kind}", tag("thead", head), tag("tbody", *body)))


def _quick(quick: Shortening) -> Iterator[Markup]:
    yield tag("p", f"{phrases.what_quick_left_out(quick).capitalize()}.")
    if quick.loops:
        rows = [(phrases.where(loop.place), phrases.rounds_of(loop)) for loop in quick.loops]
        yield _table("lifting", [("loop", "rounds"), *rows])


def _lifting(lifted: lifting.Lifting) -> Iterator[Markup]:
    sentence = phrases.how_much_was_lifted(lifted)
    yield tag("p", f"{sentence[0].upper()}{sentence[1:]}.")
    if rows := [(entry.test or "the program", entry.reason) for entry in lifted.not_lifted]:
        yield _table("lifting", [("not lifted", "why"), *rows])


def _profile(profile: sections.Profile) -> Iterator[Markup]:
    yield tag(
        "p.facts", "Bytes and waits are counted, and time is counted in operators. Nothing is a GPU timing."
    )
    yield from map(drawings.memory_plot, profile.gpus)
    if profile.lines:
        yield _table("costs", sections.cost_table(profile.lines))
    else:
        yield tag("p", "No copies and no forced waits.")


def _coverage(coverage: sections.Coverage) -> Iterator[Markup]:
    yield tag("p", coverage.sentence[0].upper() + coverage.sentence[1:] + ".")
    rows = [
        (
            paths.file_name(file),
            f"{len(coverage.gpu_lines.get(file, ())):,} of {len(lines):,}",
            sections.line_ranges(coverage.cpu_only_lines.get(file, [])),
        )
        for file, lines in coverage.tensor_lines.items()
    ]
    if rows:
        yield _table("coverage", [("file", "lines that met a GPU tensor", "lines that never did"), *rows])
