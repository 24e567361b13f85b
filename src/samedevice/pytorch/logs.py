"""From PyTorch's errors in a saved log to findings, as far as a log can tell."""

from samedevice import tracebacks
from samedevice.model.codes import Code
from samedevice.model.devices import CURRENT_GPU, Device
from samedevice.model.findings import Argument, Error, Finding, Remark, RemarkKind, note
from samedevice.pytorch import logged_asserts, logged_memory, messages, suspects
from samedevice.pytorch.messages import Reading
from samedevice.tracebacks import LoggedError

_LINES_TRIED_ALONE = 2000


def findings(text: str) -> list[Finding]:
    """The device errors in a log, each once."""
    found = _distinct(tracebacks.errors_by_line(text))
    if not found:  # a message that was pasted or logged without its traceback
        last_lines = text.rsplit("\n", _LINES_TRIED_ALONE)[-_LINES_TRIED_ALONE:]
        found = _distinct([LoggedError(Error("message", line.strip()), []) for line in last_lines])
    for finding in found:
        if finding.code is Code.OUT_OF_MEMORY:
            logged_memory.describe(finding)
        elif finding.code is Code.DEVICE_ASSERT:
            logged_asserts.describe(finding, text)
    return found


def _distinct(errors: list[LoggedError]) -> list[Finding]:
    """The findings for those of the errors that are about devices, with one for each code and place."""
    by_place: dict[object, Finding] = {}
    for logged in errors:
        if reading := messages.read(logged.error.message):
            finding = _finding(logged, reading)
            first = by_place.setdefault(finding.identity, finding)
            first.ranks = sorted({*first.ranks, *finding.ranks})
    # Summaries, such as pytest's, repeat a message without its frames.
    return [finding for finding in by_place.values() if finding.stack] or list(by_place.values())


def _finding(logged: LoggedError, reading: Reading) -> Finding:
    remarks = []
    if not reading.certain:
        remarks.append(note("this message can also have causes that are not about devices"))
    kinds = suspects.likely_codes(reading, logged.stack)
    return Finding(
        code=reading.code,
        message=_placements(reading) if reading.code == Code.DEVICE_MISMATCH else reading.code.gist,
        stack=logged.stack,
        error=logged.error,
        cause_text="a traceback does not show it",
        operator=reading.operator,
        arguments=[Argument(name or "", str(device)) for name, device in reading.arguments if device],
        remarks=remarks + [Remark(RemarkKind.LIKELY, f"{code}: {code.gist}") for code in kinds],
        ranks=[] if logged.rank is None else [logged.rank],
    )


def _placements(reading: Reading) -> str:
    """A sentence that says as much as the message does of which argument was where."""
    unknown = (None, None)
    (first, first_device), (second, second_device) = [*reading.arguments, unknown, unknown][:2]
    if first_device and second_device:
        subject, other = _named(first or "one argument"), _named(second or "another argument")
        return f"{subject} is on {_in_words(first_device)}, but {other} is on {_in_words(second_device)}"
    if first and second:
        return f"{_named(first)} and {_named(second)} are on different devices"
    return "the arguments are on different devices, and the message does not say which is where"


def _named(argument: str) -> str:
    """An argument's name in backticks, or a description such as `the indexed tensor` as it is."""
    return argument if " " in argument else f"`{argument}`"


def _in_words(device: Device) -> str:
    return "a GPU" if device == CURRENT_GPU else device.in_words
