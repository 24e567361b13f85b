"""One report from the runs of a program on several cards."""

import dataclasses
from collections.abc import Sequence

from samedevice.config.settings import Settings
from samedevice.model.cards import DEFAULT_LABEL
from samedevice.model.findings import Finding
from samedevice.model.report import CardVerdict, Report


def label_of(settings: Settings) -> str:
    return settings.chosen_card.label if settings.chosen_card else DEFAULT_LABEL


def verdict(settings: Settings, report: Report, findings: list[Finding]) -> CardVerdict:
    """`findings` are those of the report that the project does not accept."""
    status = dataclasses.replace(report, findings=findings).exit_status_given(
        require_gpu=settings.require_gpu
    )
    codes = [finding.code for finding in findings]
    is_whole = not any(limit.test is None for limit in report.limits)
    return CardVerdict(label_of(settings), status, report.program_exit, report.device_ops, codes, is_whole)


def merged(reports: Sequence[Report]) -> Report:
    """Each cause once, with all the cards that it was seen on. The sections are those of the first card."""
    first, *others = reports
    by_cause = {finding.identity: finding for finding in first.findings}
    whole = dataclasses.replace(first, notes=list(first.notes), limits=list(first.limits))
    for report in others:
        for finding in report.findings:
            known = by_cause.setdefault(finding.identity, finding)
            known.cards = list(dict.fromkeys([*known.cards, *finding.cards]))
            known.tests = list(dict.fromkeys([*known.tests, *finding.tests]))
        whole.notes += [note for note in report.notes if note not in whole.notes]
        whole.limits += [limit for limit in report.limits if limit not in whole.limits]
        whole.device_ops += report.device_ops
        whole.program_exit = whole.program_exit or report.program_exit
        whole.cards = [*whole.cards, *report.cards]
    whole.findings = list(by_cause.values())
    return whole
