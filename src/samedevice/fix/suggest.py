"""Offering a repair without trying it."""

from samedevice.fix import candidates, preview, reach
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.remedies import table
from samedevice.fix.workspace import Workspace
from samedevice.model.findings import Finding, Remark, Suggestion
from samedevice.runtime import internal_errors


def suggest(finding: Finding, workspace: Workspace | None = None) -> Suggestion | None:
    """The first repair that `samedevice fix` would try, unless there is reason to doubt it.

    It never raises, since a finding must reach the user. Any crash is added to the finding's remarks.
    Findings that share a `workspace` have each file read once.
    """
    workspace = workspace or Workspace()
    suggestion = None
    crashes: list[Remark] = []
    with internal_errors.contained("suggest a repair", crashes):
        for remedy, change in candidates.ranked(LocatedBug(finding, workspace), crashes):
            if edits := preview.edits(change, workspace):
                is_sure = table.is_sure(remedy, change, finding) and reach.edits_what_ran(
                    change, finding, workspace
                )
                suggestion = Suggestion(change.description, edits) if is_sure else None
                break
    finding.remarks += [crash for crash in crashes if crash not in finding.remarks]
    return suggestion
