"""Offering a repair without trying it."""

from samedevice.findings.model import Finding, Suggestion


def suggest(finding: Finding) -> Suggestion | None:
    """The first repair that `samedevice fix` would try, if there is one. Never raises."""
    return None
