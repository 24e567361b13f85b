"""From TensorFlow's error in a saved log to a finding. Imports no framework."""

import re

from samedevice import tracebacks
from samedevice.model.codes import Code
from samedevice.model.findings import Finding, Remark, RemarkKind
from samedevice.model.places import innermost_user, same_line
from samedevice.tensorflow import messages
from samedevice.tracebacks import LoggedError

_DEFINED_AT = re.compile(r"\(defined (?:at|@) (?P<file>[^()\n]+?):(?P<line>\d{1,9})\)")


def last_finding(text: str) -> Finding | None:
    """The finding for the log's last device error, if it has one of TensorFlow's.

    Only the last is read, since TensorFlow catches many errors, prints them, and tries another way.
    """
    for logged in reversed(tracebacks.whole_errors(text, unnamed="OpError")):
        if parsed := messages.parse(logged.error.message):
            finding = parsed.as_finding(logged.stack, logged.error)
            _add_cause(finding, logged)
            return finding
    return None


def _add_cause(finding: Finding, logged: LoggedError) -> None:
    """Point to where the variable or the operator was made, which TensorFlow prints beside the traceback."""
    message = logged.error.message
    made = [tracebacks.place_of(found) for found in _DEFINED_AT.finditer(message)]
    if finding.code is Code.TF_RESOURCE_ON_OTHER_DEVICE:
        sentence = "the variable was made here"
    else:
        sentence = "the operator was made here"
        made += [*logged.operator_stack, *tracebacks.frames_in(message)]
    if cause := innermost_user(made):
        # The traceback's own frame for that line, if it has one, also has its source.
        finding.cause = next((place for place in logged.stack if same_line(place, cause)), cause)
        finding.cause_text = sentence
    elif made:
        finding.remarks.append(Remark(RemarkKind.MADE, f"{sentence}, in a library", made[-1]))
