"""What earlier releases said of a finding. Users' baselines, settings and comments still have that."""

import dataclasses
import re

from samedevice.model.codes import Code
from samedevice.model.findings import Finding


def versions_of(finding: Finding) -> list[Finding]:
    """The finding as it is today, and then with each code and cause that it has had."""
    versions = [finding]
    if former := finding.formerly:
        versions.append(dataclasses.replace(finding, code=former.code, cause=former.cause))
    oldest = versions[-1]
    if oldest.code is Code.FACTORY_WITHOUT_DEVICE and _was_taken_for_input(oldest):
        versions.append(dataclasses.replace(oldest, code=Code.INPUT_NOT_MOVED))
    return versions


def _was_taken_for_input(finding: Finding) -> bool:
    """Release 0.1 took any `torch.rand*` or `torch.tensor` at a file's top level for a model's input."""
    cause = finding.cause
    if cause is None or cause.function != "<module>" or not cause.source:
        return False
    expression = cause.source[cause.span.column :] if cause.span else cause.source
    return bool(re.search(r"\b(rand|tensor)\w*\s*\(", expression))
