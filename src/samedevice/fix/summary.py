"""The report of a search: what was repaired, and why the rest was not."""

import dataclasses
import os

from samedevice import frameworks
from samedevice.fix.remedies import table
from samedevice.fix.search import Search
from samedevice.fix.states import Repair, SearchState
from samedevice.model import ownership
from samedevice.model.codes import Code
from samedevice.model.findings import Finding, note
from samedevice.model.report import Note, Report


def report(search: Search, end: SearchState, *, interrupted: bool = False) -> Report:
    """The report of the last run that was kept, with a note for each repair."""
    last = end.outcome.report
    findings = []
    for finding in end.findings:
        reason = "`samedevice fix` was interrupted" if interrupted else _why_not_repaired(finding, search)
        remark = note(f"not repaired: {reason}")
        findings.append(dataclasses.replace(finding, remarks=[*finding.remarks, remark]))
    crashes = dict.fromkeys(crash.text for crash in search.crashes)
    notes = [*last.notes, *(Note(Code.DIAGNOSIS_FAILED, text) for text in crashes), *map(_note, end.repairs)]
    suppressed = len(last.findings) - len(findings)
    return dataclasses.replace(last, findings=findings, suppressed=suppressed, notes=notes)


def _note(repair: Repair) -> Note:
    finding = repair.finding
    message = f"{finding.code}: {repair.change.description}"
    if library_line := _library_line(finding):
        message += f" (it failed inside a library, at {library_line})"
    return Note(Code.REPAIRED, message, finding.cause or finding.location)


def _library_line(finding: Finding) -> str | None:
    """The innermost line below the user's own that is not PyTorch's, as `package/file.py:3`."""
    for place in reversed(finding.stack):
        if place.user:
            break
        name = ownership.installed_name(place.file) or place.file
        if not name.startswith(f"torch{os.sep}"):
            return f"{name}:{place.line}"
    return None


def _why_not_repaired(finding: Finding, search: Search) -> str:
    if finding.code.framework:
        framework = frameworks.load(finding.code.framework)
        if not framework.has_repairs:
            return f"`samedevice fix` does not cover {framework.title}"
    if not table.remedies_for(finding):
        return "`samedevice fix` has no edit for this kind of finding"
    files = [place.file for place in (finding.cause, finding.location) if place and place.user]
    for file in files:
        if installed := ownership.installed_name(os.path.realpath(file)):
            return f"{installed} is an installed copy; install the project with `pip install -e` instead"
        if refusal := search.start.workspace.refusals.get(os.path.realpath(file)):
            return f"{os.path.basename(file)} cannot be edited, as {refusal}"
    if not any(map(os.path.isfile, files)):
        return "it is not in a Python file of your own"
    return "the limit of --max-runs was reached" if search.exhausted else "no edit that was tried helped"
