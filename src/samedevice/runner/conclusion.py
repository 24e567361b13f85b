"""From what a run recorded to what its user is told."""

from samedevice.config import Policy
from samedevice.model.findings import Finding, Report


def conclude(report: Report, policy: Policy) -> Report:
    """`report`, less the findings that the project accepts, and with a repair suggested for the rest."""
    policy.apply(report)
    add_suggestions(report.findings)
    return report


def add_suggestions(findings: list[Finding]) -> None:
    for finding in findings:
        from samedevice.fix.suggest import suggest  # slow to import, and most runs find nothing

        finding.suggestion = finding.suggestion or suggest(finding)
