"""Offering a repair without trying it."""

from samedevice.findings.model import Finding, Suggestion
from samedevice.source.repair import remedies
from samedevice.source.repair.workspace import Workspace


def suggest(finding: Finding) -> Suggestion | None:
    """The first repair that `samedevice fix` would try, if there is one. Never raises."""
    try:
        for change, result in remedies.candidates(finding, Workspace()):
            return Suggestion(change.description, result.edits())
    except Exception:  # a finding must reach the user, with or without advice
        return None
    return None
