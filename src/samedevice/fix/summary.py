"""The report of a search: what was repaired, and why the rest was not."""

import dataclasses
import itertools
import os

from samedevice.fix import remedies
from samedevice.fix.search import Repair, Search, State
from samedevice.model.codes import Code
from samedevice.model.findings import Finding, note
from samedevice.model.report import Note, Report


def report(search: Search, end: State) -> Report:
    """That of the last run that was kept. Its findings are those that remain."""
    last = end.outcome.report
    findings = [
        dataclasses.replace(each, remarks=[*each.remarks, note(f"not repaired: {_why(each, search)}")])
        for each in end.findings
    ]
    return dataclasses.replace(
        last,
        findings=findings,
        suppressed=len(last.findings) - len(findings),
        notes=[*last.notes, *map(_note, end.repairs)],
    )


def _note(repair: Repair) -> Note:
    finding = repair.finding
    message = f"{finding.code}: {repair.description}"
    inside = itertools.takewhile(lambda place: not place.user, reversed(finding.stack))
    if library := next((each for each in inside if f"{os.sep}torch{os.sep}" not in each.file), None):
        name = library.file.rpartition(f"-packages{os.sep}")[2]
        message += f" (it failed inside a library, at {name}:{library.line})"
    return Note(Code.REPAIRED, message, finding.cause or finding.location)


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
