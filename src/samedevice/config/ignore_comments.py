"""`# samedevice: ignore[code]`."""

import re
from collections.abc import Iterable, Iterator

from samedevice.config.logical_lines import logical_line_at
from samedevice.config.reading import unknown
from samedevice.model import codes
from samedevice.model.codes import Code
from samedevice.model.findings import Finding, Remark, note
from samedevice.model.places import Place

# The codes are required: a comment that ignored everything would also hide the line's next bug.
_DIRECTIVE = re.compile(r"#\s*samedevice\s*:\s*ignore\b\s*(?:\[([^\]]*)\])?")


def ignores(code: Code, places: Iterable[Place | None]) -> bool:
    """Whether a comment on the statement at one of these places names this code."""
    return any(code in names for place in places if place for names in _directives(place))


def mistakes(finding: Finding) -> list[Remark]:
    """A remark for each comment that was meant for this finding, but names no code or an unknown one."""
    remarks = []
    for place in dict.fromkeys(filter(None, (finding.cause, finding.location))):
        for names in _directives(place):
            problems = [unknown("code", name, Code) for name in names if codes.lookup(name) is None]
            if not names:
                problems = [f"no code; write `ignore[{finding.code}]`"]
            remarks += [note(f"the ignore comment has {problem}", place) for problem in problems]
    return remarks


def _directives(place: Place) -> Iterator[list[str]]:
    """What each ignore comment on the place's statement has between its brackets."""
    line = logical_line_at(place)
    for listed in _DIRECTIVE.findall("\n".join(line.comments) if line else ""):
        yield listed.replace(",", " ").split()
