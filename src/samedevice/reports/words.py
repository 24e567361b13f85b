"""Phrases that several formats share, and making a user's text safe to show."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from samedevice.model import codes
from samedevice.model.findings import Argument, Finding, Suggestion
from samedevice.model.places import Place
from samedevice.model.report import Limit, Report

# Control characters, line separators, overrides of writing direction, and halves of surrogate pairs.
_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_INSTALLED = re.compile(r"^(?:.*[/\\])?(?:site|dist)-packages[/\\]")


def visible(text: str) -> str:
    """`text` on one line, with every character that would act and not show written as an escape."""
    return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], text)


def shortened(text: str, limit: int = 300) -> str:
    """The first line of `text`, cut at `limit` characters."""
    line = text.strip().partition("\n")[0]
    return line if len(line) <= limit else line[:limit] + "..."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Sequence[object], limit: int) -> str:
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + more


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def working_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:  # the program removed it
        return Path(os.sep)


def repository_root() -> Path:
    """The folder that code hosts count paths from."""
    here = working_folder()
    if workspace := os.environ.get("GITHUB_WORKSPACE"):
        return Path(workspace)
    return next((folder for folder in (here, *here.parents) if os.path.exists(folder / ".git")), here)


def relative(file: str, folder: Path) -> str | None:
    """`file` from `folder`, or None if it lies elsewhere or is only a label."""
    if not os.path.isabs(file):
        return None
    for resolve in (os.path.abspath, os.path.realpath):
        with contextlib.suppress(ValueError):  # not inside, or a name that no file can have
            return Path(resolve(file)).relative_to(resolve(folder)).as_posix()
    return None


def notebook_of(file: str) -> str | None:
    """For a place in a notebook's cell, whose lines count within the cell, the notebook's file."""
    found = re.fullmatch(r"(.*\.ipynb), cell \d+", file)
    return found[1] if found else None


def file_name(file: str) -> str:
    """A path from the working folder, or for a library from its package."""
    if _INSTALLED.match(file):
        return _INSTALLED.sub("", file)
    return relative(file, working_folder()) or file


def where(place: Place) -> str:
    function = f", in {place.function}" if place.function else ""
    return f"{file_name(place.file)}:{place.line}{function}"


def tensor_type(argument: Argument) -> str:
    return (argument.dtype or "") + ("" if argument.shape is None else str(argument.shape))


def remedy(finding: Finding) -> str | None:
    code = codes.lookup(finding.code)
    return code.advice if code else None


def library_line(finding: Finding) -> str | None:
    """Names the innermost frame, unless it is the user's."""
    if not finding.stack or finding.stack[-1] == finding.location:
        return None
    return f"raised in {where(finding.stack[-1])}"


def cause(finding: Finding) -> str | None:
    """What to say after "cause:". A finding made from source alone is its own cause."""
    if finding.cause:
        return finding.cause_text or "look here"
    return finding.cause_text or ("not known" if finding.error else None)


def occurrences(finding: Finding) -> str | None:
    parts = []
    if finding.count > 1:
        parts.append(counted(finding.count, "time"))
    if finding.ranks:
        parts.append(f"on rank{'s' * (len(finding.ranks) > 1)} {listed(finding.ranks, 16)}")
    if finding.tests:
        number = f"{counted(len(finding.tests), 'test')}: " if len(finding.tests) > 1 else ""
        parts.append(f"in {number}{listed(finding.tests, 3)}")
    return f"seen {', '.join(parts)}" if parts else None


def trust(suggestion: Suggestion) -> str:
    return "verified by running" if suggestion.verified else "not verified"


def whole_story(finding: Finding) -> str:
    """A finding as a few plain lines, for formats that show the source themselves."""
    lines = [finding.message]
    if library := library_line(finding):
        lines.append(library)
    if why := cause(finding):
        lines.append(f"cause: {why} ({where(finding.cause)})" if finding.cause else f"cause: {why}")
    for remark in finding.remarks:
        lines.append(f"note: {remark.text}" + (f" ({where(remark.place)})" if remark.place else ""))
    if advice := remedy(finding):
        lines.append(f"help: {advice}")
    if seen := occurrences(finding):
        lines.append(seen)
    return "\n".join(map(visible, lines))


def grouped_limits(report: Report) -> list[tuple[str, Limit]]:
    """One sentence for each thing that was needed, with the first limit that needed it."""
    groups: dict[tuple[str, bool], list[Limit]] = {}
    for limit in report.limits:
        groups.setdefault((limit.needed, limit.test is None), []).append(limit)
    sentences = []
    for (needed, _), limits in groups.items():
        tests = list(dict.fromkeys(limit.test for limit in limits if limit.test is not None))
        skipped = f" ({counted(len(tests), 'test')} skipped: {listed(tests, 3)})" if tests else ""
        sentences.append((f"cannot simulate {needed}{skipped}", limits[0]))
    return sentences


def summary(report: Report) -> str:
    parts = [counted(len(report.findings), "finding") if report.findings else "no findings"]
    if report.suppressed:
        parts.append(f"{report.suppressed:,} accepted by the baseline, settings or comments")
    if report.notes:
        parts.append(counted(len(report.notes), "note"))
    if skipped := {limit.test for limit in report.limits} - {None}:
        parts.append(f"{counted(len(skipped), 'test')} skipped")
    if any(limit.test is None for limit in report.limits):
        parts.append("but part of the program could not be simulated")
    return ", ".join(parts)
