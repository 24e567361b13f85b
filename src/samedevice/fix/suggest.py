"""Offering a repair without trying it."""

from samedevice.fix.candidates import candidates
from samedevice.fix.workspace import Workspace
from samedevice.model.findings import Finding, Remark, Suggestion
from samedevice.runtime import internal_errors


def suggest(finding: Finding) -> Suggestion | None:
    """The first repair that `samedevice fix` would try, if there is one.

    It never raises, since a finding must reach the user. Any crash is added to the finding's remarks.
    """
    suggestion = None
    crashes: list[Remark] = []
    with internal_errors.contained("suggest a repair", crashes):
        if first := next(candidates(finding, Workspace(), crashes), None):
            suggestion = Suggestion(first.change.description, first.workspace.edits())
    finding.remarks += [crash for crash in crashes if crash not in finding.remarks]
    return suggestion
