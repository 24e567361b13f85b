"""From a log to findings, as far as a log can tell."""

from samedevice import tracebacks
from samedevice.model.findings import Finding
from samedevice.pytorch import logs as pytorch_logs
from samedevice.tensorflow import logs as tensorflow_logs


def findings(text: str) -> list[Finding]:
    """The device errors in a log, each once."""
    found = pytorch_logs.findings(text)
    # A few phrases are in both frameworks' errors.
    may_be_tensorflows = not any(finding.stack for finding in found) or "tensorflow" in text
    if may_be_tensorflows and (finding := tensorflow_logs.explain(tracebacks.without_prefixes(text))):
        return [finding]
    return found
