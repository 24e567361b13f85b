"""Offering a repair without trying it."""

from samedevice.fix import remedies
from samedevice.fix.workspace import Workspace
from samedevice.model.findings import Finding, Suggestion


def suggest(finding: Finding) -> Suggestion | None:
    """The first repair that `samedevice fix` would try, if there is one. Never raises."""
    try:
        for change, result in remedies.candidates(finding, Workspace()):
            return Suggestion(change.description, result.edits())
    except Exception:  # a finding must reach the user, with or without advice
        return None
    return None
