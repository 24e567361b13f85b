"""`# samedevice: ignore[code]`."""

import re

from samedevice.config.logical_lines import statement_at
from samedevice.config.reading import unknown
from samedevice.model import codes
from samedevice.model.findings import Finding, Remark

# The codes are required: a comment that ignored everything would also hide the line's next bug.
_DIRECTIVE = re.compile(r"#\s*samedevice\s*:\s*ignore\b\s*(?:\[([^\]]*)\])?")


def ignored(finding: Finding) -> bool:
    """Whether a comment on the failing or the causing statement names the finding's code.

    A comment that names no valid code is pointed out in the finding's remarks.
    """
    for place in filter(None, (finding.cause, finding.location)):
        statement = statement_at(place)
        for listed in _DIRECTIVE.findall("\n".join(statement.comments) if statement else ""):
            names = listed.replace(",", " ").split()
            if finding.code in names:
                return True
            mistakes = [unknown("code", name, codes.names()) for name in names if name not in codes.names()]
            for mistake in mistakes if names else [f"no code; write `ignore[{finding.code}]`"]:
                remark = Remark("note", f"the ignore comment has {mistake}", place)
                if remark not in finding.remarks:
                    finding.remarks.append(remark)
    return False
