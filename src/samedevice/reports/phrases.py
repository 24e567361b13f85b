"""The phrases that several formats share."""

from collections.abc import Sequence

from samedevice.model import lifting, shortening
from samedevice.model.devices import Device
from samedevice.model.findings import Argument, Finding, Remark, RemarkKind
from samedevice.model.lifting import Lifting
from samedevice.model.places import Place
from samedevice.model.report import CardVerdict, Limit, Report
from samedevice.model.shortening import ShortenedLoop, Shortening
from samedevice.reports import paths
from samedevice.reports.escaping import visible

# Said of every suggestion. An edit that `samedevice fix` has proved is reported as a `repaired` note instead.
NOT_VERIFIED = "not verified"

_MOST_RANKS = 16
_MOST_TESTS = 3


def shortened(text: str, limit: int = 300) -> str:
    """The first line of `text`, cut at `limit` characters."""
    line = text.strip().partition("\n")[0]
    return line if len(line) <= limit else line[:limit] + "..."


def counted(number: int, noun: str) -> str:
    """`1 test`, `1,200 tests`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Sequence[object], limit: int) -> str:
    """`a, b and 3 more`."""
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + more


def size(count: float) -> str:
    """A number of bytes: `400 B`, `1.5 MiB`."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            decimals = 0 if unit == "B" else 1
            return f"{count:.{decimals}f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def where(place: Place) -> str:
    """`model.py:14, in Net.forward`."""
    function = f", in {place.function}" if place.function else ""
    return f"{paths.file_name(place.file)}:{place.line}{function}"


def tensor_type(argument: Argument) -> str:
    """`float32[4, 8]`, or as much of that as is known."""
    return (argument.dtype or "") + ("" if argument.shape is None else str(argument.shape))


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


def label(remark: Remark) -> str:
    """What stands before a remark's text."""
    return "library" if remark.kind is RemarkKind.LIBRARY else "note"


def occurrences(finding: Finding) -> str | None:
    """How often a finding was seen, on which ranks and in which tests, if there is anything to tell."""
    parts = []
    if finding.count > 1:
        parts.append(counted(finding.count, "time"))
    if finding.ranks:
        noun = "ranks" if len(finding.ranks) > 1 else "rank"
        parts.append(f"on {noun} {listed(finding.ranks, _MOST_RANKS)}")
    if finding.cards:
        parts.append(f"on {', '.join(finding.cards)}")
    if finding.tests:
        number = f"{counted(len(finding.tests), 'test')}: " if len(finding.tests) > 1 else ""
        parts.append(f"in {number}{listed(finding.tests, _MOST_TESTS)}")
    return f"seen {', '.join(parts)}" if parts else None


def whole_story(finding: Finding) -> str:
    """A finding as a few plain lines, for formats that show the source themselves."""
    lines = [finding.message]
    if library := library_line(finding):
        lines.append(library)
    if why := cause(finding):
        lines.append(_with_place(f"cause: {why}", finding.cause))
    lines += [_with_place(f"{label(remark)}: {remark.text}", remark.place) for remark in finding.notes]
    if finding.advice:
        lines.append(f"help: {finding.advice}")
    if seen := occurrences(finding):
        lines.append(seen)
    if finding.reproducer:
        lines += ["reproduce:", *(f"    {line}" for line in finding.reproducer.split("\n"))]
    return "\n".join(map(visible, lines))


def _with_place(text: str, place: Place | None) -> str:
    return f"{text} ({where(place)})" if place else text


def grouped_limits(report: Report) -> list[tuple[str, Limit]]:
    """One sentence for each thing that was needed, with the first limit that needed it."""
    groups: dict[tuple[str, bool], list[Limit]] = {}
    for limit in report.limits:
        groups.setdefault((limit.needed, limit.test is None), []).append(limit)
    sentences = []
    for (needed, _), limits in groups.items():
        tests = list(dict.fromkeys(limit.test for limit in limits if limit.test is not None))
        skipped = f" ({counted(len(tests), 'test')} skipped: {listed(tests, _MOST_TESTS)})" if tests else ""
        sentences.append((f"cannot simulate {needed}{skipped}", limits[0]))
    return sentences


def verdict(report: Report, *, ran: bool) -> str:
    """The closing line: what was found, and for a whole run how much of it was on a GPU."""
    hint = f" (see `samedevice explain {report.findings[0].code}`)" if report.findings else ""
    if not ran:
        return summary(report) + hint
    if len(report.cards) > 1:
        return f"{summary(report, f' on {len(report.cards)} cards')}{hint}"
    lifted = lifting.of(report)
    if report.device_ops or report.findings:
        card = f" ({visible(report.cards[0].card)})" if report.cards else ""
        found = summary(report, f" in {counted(report.device_ops, 'operation')} on a GPU{card}")
        if quick := shortening.of(report):
            return f"{found}; {how_quick(quick)}{hint}"
        return f"{found}; {how_much_was_lifted(lifted)}{hint}" if lifted else found + hint
    if lifted is None:
        advice = "for tests that use only the CPU, add --lift, or --samedevice-lift under pytest"
    elif lifted.lifted or lifted.not_lifted:
        advice = how_much_was_lifted(lifted)
    else:
        advice = f"{how_much_was_lifted(lifted)} (if one did, name the project's packages in `lift-packages`)"
    found = "" if summary(report) == summary(Report()) else f"{summary(report)}; "
    return f"{found}nothing touched a GPU, so this run proved nothing; {advice}"


def verdict_on(card: CardVerdict) -> str:
    """For the table of a run on several cards."""
    if card.findings:
        return f"{counted(len(card.findings), 'finding')}: {listed(list(dict.fromkeys(card.findings)), 4)}"
    if not card.is_whole:
        return "part of the program could not be simulated"
    if card.program_exit:
        return f"no findings, but the program ended with status {card.program_exit}"
    if not card.device_ops:
        return "nothing touched the GPU, so this run proved nothing"
    return f"passes, in {counted(card.device_ops, 'operation')}"


def how_much_was_lifted(lifted: Lifting) -> str:
    if lifted.is_script:
        return "the program was lifted" if lifted.lifted else "the program was not lifted"
    if not (lifted.lifted or lifted.not_lifted):
        return "no test gave the project a PyTorch tensor to lift"
    return f"{counted(lifted.lifted, 'test')} lifted, {len(lifted.not_lifted):,} not lifted"


def how_quick(quick: Shortening) -> str:
    """`3 loops shortened; peak memory 7.2 GiB of 24.0 GiB on cuda:0`."""
    loops = f"{counted(len(quick.loops), 'loop') if quick.loops else 'no loop'} shortened"
    if not (gpu := quick.highest):
        return loops
    bound = "at least " if any(loop.unbooked_bytes for loop in quick.loops) else ""
    peak = f"{bound}{size(gpu.peak_bytes)} of {size(gpu.capacity_bytes)}"
    return f"{loops}; peak memory {peak} on {Device(gpu.device_type, gpu.index)}"


def what_quick_left_out(quick: Shortening) -> str:
    if not (quick.loops or quick.placeholders):
        return "nothing was left out"
    parts = ["large results were not computed"] * bool(quick.placeholders)
    parts += ["these loops were shortened"] * bool(quick.loops)
    return f"the numbers that the program printed are placeholders: {', and '.join(parts)}"


def rounds_of(loop: ShortenedLoop) -> str:
    """`ran 7 of 600,000 rounds`."""
    if not loop.rounds_run:  # its process was killed
        return "the rounds were not counted"
    if loop.was_ended:
        rounds = f"ran {counted(loop.rounds_run, 'round')}, and was left with no end in sight"
    else:
        rounds = f"ran {loop.rounds_run:,} of {loop.rounds_run + loop.rounds_skipped:,} rounds"
    return f"{rounds}; the rest would add {size(loop.unbooked_bytes)}" if loop.unbooked_bytes else rounds


def summary(report: Report, extent: str = "") -> str:
    """The report in one line: `2 findings, 1 note`. `extent` follows the number of findings."""
    parts = [(counted(len(report.findings), "finding") if report.findings else "no findings") + extent]
    if report.suppressed:
        parts.append(f"{report.suppressed:,} accepted by the baseline, settings or comments")
    if report.notes:
        parts.append(counted(len(report.notes), "note"))
    if skipped := {limit.test for limit in report.limits} - {None}:
        parts.append(f"{counted(len(skipped), 'test')} skipped")
    if any(limit.test is None for limit in report.limits):
        parts.append("but part of the program could not be simulated")
    return ", ".join(parts)
