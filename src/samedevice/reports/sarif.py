"""The report as SARIF 2.1.0, for code scanning and editors."""

import json
import os
from typing import Any
from urllib.parse import quote

from samedevice.model.codes import Code
from samedevice.model.findings import Edit, Finding, Suggestion
from samedevice.model.places import Place, notebook_of
from samedevice.model.report import Limit, Note, Report
from samedevice.reports import paths, phrases
from samedevice.reports.escaping import visible
from samedevice.version import __version__

Json = dict[str, Any]

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_DOUBLE_BRACES = str.maketrans({"{": "{{", "}": "}}"})


def render(report: Report) -> str:
    # Code scanning refuses a whole file for one result without a place.
    results = [*map(_finding, report.findings), *(_note(note) for note in report.notes if note.place)]
    rules = sorted({result["ruleId"] for result in results})
    notifications = [_limit(sentence, limit) for sentence, limit in phrases.grouped_limits(report)]
    unplaced = [note for note in report.notes if not note.place]
    notifications += [{"level": "note", "message": _line(note.message)} for note in unplaced]
    run = {
        "tool": {"driver": {"name": "samedevice", "version": __version__, "rules": [*map(_rule, rules)]}},
        "originalUriBaseIds": {
            "SRCROOT": {"uri": paths.repository_root().absolute().as_uri().rstrip("/") + "/"}
        },
        "columnKind": "unicodeCodePoints",
        "invocations": [
            {
                "executionSuccessful": all(limit.test is not None for limit in report.limits),
                "toolExecutionNotifications": notifications,
            }
        ],
        "results": [result | {"ruleIndex": rules.index(result["ruleId"])} for result in results],
        "properties": {"programExit": report.program_exit, "deviceOps": report.device_ops},
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _message(text: str) -> Json:
    """A message that shows `text` as it is. SARIF reads `{0}` as a placeholder, and `a[0](x)` as a link."""
    if "](" in text:
        text = text.replace("\\", "\\\\").replace("[", "\\[").replace("]", "\\]")
    return {"text": text.translate(_DOUBLE_BRACES)}


def _line(text: str) -> Json:
    return _message(visible(text))


def _rule(code: Code) -> Json:
    return {
        "id": code,
        "shortDescription": {"text": code.replace("-", " ")},
        "fullDescription": _message(code.summary),
        "help": {**_message(code.advice), "markdown": code.page},
    }


def _finding(finding: Finding) -> Json:
    result: Json = {
        "ruleId": finding.code,
        "level": "error",
        "message": _message(phrases.whole_story(finding)),
        "locations": [_location(place) for place in [finding.location or finding.cause] if place],
        "occurrenceCount": finding.count,
    }
    related = [(phrases.cause(finding), finding.cause)]
    related += [(remark.text, remark.place) for remark in finding.remarks]
    if placed := [_location(place, text) for text, place in related if place]:
        result["relatedLocations"] = [{"id": number, **location} for number, location in enumerate(placed, 1)]
    if steps := [_location(step.place, step.text) for step in finding.path if step.place]:
        steps += [_location(finding.location, finding.message)] if finding.location else []
        result["codeFlows"] = [{"threadFlows": [{"locations": [{"location": step} for step in steps]}]}]
    if len(finding.stack) > 1:
        result["stacks"] = [{"frames": [{"location": _location(place)} for place in reversed(finding.stack)]}]
    if (fix := finding.suggestion) and fix.edits and all(map(_is_in_text_file, fix.edits)):
        result["fixes"] = [_fix(fix)]
    return result


def _note(note: Note) -> Json:
    locations = [_location(note.place)] if note.place else []
    return {"ruleId": note.code, "level": "note", "message": _line(note.message), "locations": locations}


def _limit(sentence: str, limit: Limit) -> Json:
    return {
        "level": "error" if limit.test is None else "warning",
        "message": _line(sentence),
        "locations": [_location(limit.place)] if limit.place else [],
    }


def _is_in_text_file(edit: Edit) -> bool:
    has_lines = 0 < edit.line <= edit.end_line + 1
    return has_lines and os.path.isabs(edit.file) and not notebook_of(edit.file)


def _artifact(file: str) -> Json:
    inside = paths.relative(file, paths.repository_root())
    try:
        uri = quote(os.fsencode(inside or file))
    except UnicodeEncodeError:  # `compile` takes any text as a file's name
        uri = quote(visible(inside or file))
    if inside:
        return {"uri": uri, "uriBaseId": "SRCROOT"}
    return {"uri": f"file://{uri}" if os.path.isabs(file) else uri}


def _location(place: Place, text: str | None = None) -> Json:
    if notebook := notebook_of(place.file):
        text = f"{text} ({phrases.where(place)})" if text else phrases.where(place)
        place = Place(notebook, 1, place.function)
    region = {"startLine": max(place.line, 1)}
    span = place.span
    if span and span.line > 0 and min(span.column, span.end_column) >= 0 and span.end_line >= span.line:
        region = {
            "startLine": span.line,
            "startColumn": span.column + 1,
            "endLine": span.end_line,
            "endColumn": span.end_column + 1,
        }
    location: Json = {"physicalLocation": {"artifactLocation": _artifact(place.file), "region": region}}
    if place.function:
        location["logicalLocations"] = [{"fullyQualifiedName": visible(place.function), "kind": "function"}]
    return location | {"message": _line(text)} if text else location


def _fix(suggestion: Suggestion) -> Json:
    replacements: dict[str, list[Json]] = {}
    for edit in suggestion.edits:
        replacements.setdefault(edit.file, []).append(_replacement(edit))
    return {
        "description": _line(f"{suggestion.description} ({phrases.NOT_VERIFIED})"),
        "artifactChanges": [
            {"artifactLocation": _artifact(file), "replacements": in_file}
            for file, in_file in replacements.items()
        ],
    }


def _replacement(edit: Edit) -> Json:
    whole_lines = {"startLine": edit.line, "startColumn": 1, "endLine": edit.end_line + 1, "endColumn": 1}
    text = edit.after if not edit.after or edit.after.endswith("\n") else edit.after + "\n"
    return {"deletedRegion": whole_lines, "insertedContent": {"text": text}}
