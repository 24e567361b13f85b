"""From PyTorch's errors in a saved log to findings, as far as a log can tell."""

from samedevice import tracebacks
from samedevice.model.codes import Code
from samedevice.model.devices import CURRENT_GPU, Device
from samedevice.model.findings import Error, Finding, Remark, RemarkKind, note
from samedevice.pytorch import messages, suspects
from samedevice.pytorch.messages import Reading
from samedevice.tracebacks import Traceback

_LINES_TRIED_ALONE = 2000


def findings(text: str) -> list[Finding]:
    """The device errors in a log, each once."""
    if found := _distinct(list(tracebacks.read(text))):
        return found
    # A message that was pasted or logged without its traceback.
    last_lines = text.rsplit("\n", _LINES_TRIED_ALONE)[-_LINES_TRIED_ALONE:]
    return _distinct([Traceback(Error("message", line.strip()), []) for line in last_lines])


def _distinct(found: list[Traceback]) -> list[Finding]:
    by_place: dict[object, Finding] = {}
    for traceback in found:
        if reading := messages.read(traceback.error.message):
            finding = _finding(traceback, reading)
            first = by_place.setdefault(finding.identity, finding)
            first.ranks = sorted({*first.ranks, *finding.ranks})
    # Summaries, such as pytest's, repeat a message without its frames.
    return [each for each in by_place.values() if each.stack] or list(by_place.values())


def _finding(traceback: Traceback, reading: Reading) -> Finding:
    remarks = []
    if not reading.certain:
        remarks.append(note("this message can also have causes that are not about devices"))
    kinds = suspects.likely_codes(reading, traceback.stack)
    return Finding(
        code=reading.code,
        message=_placements(reading) if reading.code == Code.DEVICE_MISMATCH else reading.code.gist,
        stack=traceback.stack,
        error=traceback.error,
        cause_text="a traceback does not show it",
        operator=reading.operator,
        remarks=remarks + [Remark(RemarkKind.LIKELY, f"{code}: {code.gist}") for code in kinds],
        ranks=[] if traceback.rank is None else [traceback.rank],
    )


def _placements(reading: Reading) -> str:
    def named(name: str | None, otherwise: str) -> str:
        return otherwise if name is None else name if " " in name else f"`{name}`"

    def on(device: Device) -> str:
        return "on a GPU" if device == CURRENT_GPU else f"on {device.in_words}"

    (first, here), (second, there) = [*reading.arguments, (None, None), (None, None)][:2]
    if here and there:
        first, second = named(first, "one argument"), named(second, "another argument")
        return f"{first} is {on(here)}, but {second} is {on(there)}"
    if first and second:
        return f"{named(first, '')} and {named(second, '')} are on different devices"
    return "the arguments are on different devices, and the message does not say which is where"
