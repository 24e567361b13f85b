"""Saying why `--keep-going` let an error be raised."""

from samedevice.model.findings import Finding, Remark, RemarkKind
from samedevice.pytorch import messages
from samedevice.pytorch.tracking.failed_call import call_of
from samedevice.runtime import debug
from samedevice.runtime.attachments import Attachment

_WHY: Attachment[str] = Attachment("why_stopped")


def note_expected(error: BaseException) -> None:
    _WHY.put(error, "the program has a handler for this error, so it was raised as usual")


def note_failed_retry(error: BaseException, problem: Exception) -> None:
    debug.show_error("carry on", problem)
    summary = f"{type(problem).__name__}: {messages.main_sentence(str(problem))}"
    _WHY.put(error, f"the call failed again when it was put right ({summary})")


def remark_on(error: BaseException, finding: Finding) -> Remark:
    if finding.wanted_device and not call_of(error):
        usual = "samedevice cannot make this call again with its tensors moved"
    else:
        usual = "no move of a tensor would make this line work"
    return Remark(RemarkKind.STOPPED, f"--keep-going stopped here: {_WHY.of(error) or usual}")
