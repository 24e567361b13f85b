"""The report of a search: what was repaired, and why the rest was not."""

import dataclasses
import os

from samedevice.findings import codec
from samedevice.findings.model import Finding, Note, Remark, Report
from samedevice.source.repair import remedies
from samedevice.source.repair.search import Repair, Search, State


def report(search: Search, end: State) -> Report:
    """That of the last run that was kept. Its findings are those that remain."""
    last = end.outcome.report
    findings = [
        dataclasses.replace(
            each, remarks=[*each.remarks, Remark("note", f"not repaired: {_why(each, search)}")]
        )
        for each in end.findings
    ]
    edits = [codec.encode(edit) for edit in end.workspace.edits()]
    return dataclasses.replace(
        last,
        findings=findings,
        suppressed=len(last.findings) - len(findings),
        notes=[*last.notes, *map(_note, end.repairs)],
        sections={"repair": [{"edits": edits}]} if edits else {},
    )


def _note(repair: Repair) -> Note:
    finding = repair.finding
    message = f"{finding.code}: {repair.description}"
    innermost = finding.stack[-1] if finding.stack else None
    library = next((each.place for each in finding.remarks if each.kind == "library"), innermost)
    if library and not library.user:
        message += f" (it failed inside a library, at {library.file}:{library.line})"
    return Note("repaired", message, finding.cause or finding.location)


def _why(finding: Finding, search: Search) -> str:
    if finding.code.startswith("tf-"):
        return "`samedevice fix` does not cover TensorFlow"
    if not remedies.covers(finding.code):
        return "`samedevice fix` has no edit for this kind of finding"
    files = [place.file for place in (finding.cause, finding.location) if place and place.user]
    for file in files:
        if refusal := search.start.workspace.refusals.get(os.path.realpath(file)):
            return f"{os.path.basename(file)} cannot be edited, as {refusal}"
    if not any(map(os.path.isfile, files)):
        return "it is not in a Python file of your own"
    return "the limit of --max-runs was reached" if search.exhausted else "no edit that was tried helped"
