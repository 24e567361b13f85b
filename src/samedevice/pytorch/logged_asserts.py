"""What a log tells of a device-side assert. The kernel prints its own line, some way before the traceback."""

import re

from samedevice.model.codes import Code
from samedevice.model.findings import Finding, note

_ASSERTION = re.compile(r"Assertion `([^\n]{1,300}?)` failed")

# By words of the assertion, in old releases and new: the code, and what has happened.
_MEANINGS = {
    r"n_classes": (Code.INDEX_OUT_OF_RANGE, "a target is negative, or not below the number of classes"),
    r"srcIndex < srcSelectDimSize|vectorized gather kernel": (
        Code.INDEX_OUT_OF_RANGE,
        "an index is out of range for an embedding, or for `index_select`",
    ),
    r"idx_dim >= 0": (Code.INDEX_OUT_OF_RANGE, "an index is out of range for `gather` or `scatter`"),
    r"out of bounds|dstIndex <": (Code.INDEX_OUT_OF_RANGE, "an index is out of range for its tensor"),
    r"(input|target)_val >= zero": (
        Code.DEVICE_ASSERT,
        "binary cross entropy was given a value that is not from 0 to 1, or a NaN",
    ),
    r"probability tensor contains": (
        Code.DEVICE_ASSERT,
        "`multinomial` was given a probability that is negative, infinite or a NaN",
    ),
}


def describe(finding: Finding, log: str) -> None:
    """Say what the log's first assertion means. The later ones are mostly other threads of its kernel."""
    finding.cause_text = "a traceback does not show it: the GPU reports an assert at some later call"
    found = _ASSERTION.search(log)
    if not found:
        finding.remarks.append(
            note("the kernel's own `Assertion ... failed` line, on standard error, says more")
        )
        return
    finding.remarks.append(note(f"the kernel asserted `{found[1]}`"))
    for words, (code, meaning) in _MEANINGS.items():
        if re.search(words, found[1]):
            finding.code, finding.message = code, meaning
            return
