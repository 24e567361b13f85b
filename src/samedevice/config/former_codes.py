"""The codes that earlier releases gave a finding. Users' baselines, settings and comments still have them."""

import re

from samedevice.model.codes import Code
from samedevice.model.findings import Finding


def codes_of(finding: Finding) -> list[Code]:
    """Every code that accepts this finding: today's, and then any former one."""
    if finding.code is Code.FACTORY_WITHOUT_DEVICE and _was_taken_for_input(finding):
        return [finding.code, Code.INPUT_NOT_MOVED]
    return [finding.code]


def _was_taken_for_input(finding: Finding) -> bool:
    """Release 0.1 took any `torch.rand*` or `torch.tensor` at a file's top level for a model's input."""
    cause = finding.cause
    if cause is None or cause.function != "<module>" or not cause.source:
        return False
    expression = cause.source[cause.span.column :] if cause.span else cause.source
    return bool(re.search(r"\b(rand|tensor)\w*\s*\(", expression))
