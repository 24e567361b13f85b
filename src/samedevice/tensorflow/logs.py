"""Explaining a saved TensorFlow error. Imports no framework."""

import re

from samedevice.model.codes import Code
from samedevice.model.findings import Error, Finding, Remark, RemarkKind, note
from samedevice.model.places import Place
from samedevice.tensorflow import messages

_FRAME = re.compile(r'File "([^"\n]+)", line (\d+),? in (\S*)')
_DEFINED = re.compile(r"\(defined (?:at|@) ([^()\n]+?):(\d+)\)()")
_ERROR = re.compile(r"^(?:E +)?(?:[\w.]*\.)?(\w+Error)(?: \(see above for traceback\))?: ?", re.MULTILINE)
_LONGEST_MESSAGE = 100_000
_TRACEBACK = "Traceback (most recent call last)"
_LIBRARY = re.compile(
    r"(site|dist)-packages|[/\\]lib[/\\]python\d|^<frozen |^runpy\.py|__autograph_generated"
)


def explain(text: str) -> Finding | None:
    """The finding for the last device error in `text`, if it has one of TensorFlow's."""
    headers = list(_ERROR.finditer(text))
    end = len(text)
    for header in [*reversed(headers), None]:
        message = text[header.end() : end].split(_TRACEBACK)[0] if header else text[-_LONGEST_MESSAGE:]
        message = message[:_LONGEST_MESSAGE].strip()
        if failure := messages.parse(message):
            break
        end = header.start() if header else 0
    else:
        return None
    before = text[: header.start()][-_LONGEST_MESSAGE:] if header else ""
    traceback, _, op_history = before.rpartition(_TRACEBACK)[2].partition("Caused by op")
    finding = Finding(
        failure.code,
        failure.sentence(),
        _places(_FRAME, traceback),
        Error(header[1] if header else "OpError", message),
        operator=failure.operator,
        wanted_device=failure.device,
        remarks=[note(failure.why)],
    )
    # Beside the traceback, TensorFlow prints where the variable or the operator was made.
    is_variable = failure.code == Code.TF_RESOURCE_ON_OTHER_DEVICE
    made = _places(_DEFINED, message) + ([] if is_variable else _places(_FRAME, op_history + message))
    finding.cause = next((place for place in reversed(made) if place.user), None)
    sentence = f"the {'variable' if is_variable else 'operator'} was made here"
    if finding.cause:
        finding.cause_text = sentence
    elif made:
        finding.remarks.append(Remark(RemarkKind.MADE, f"{sentence}, in a library", made[-1]))
    return finding


def _places(pattern: re.Pattern[str], text: str) -> list[Place]:
    return [
        Place(file, int(line), function, user=not _LIBRARY.search(file))
        for file, line, function in pattern.findall(text)
    ]
