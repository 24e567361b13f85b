"""Errors in samedevice's own code, which must never reach the user's program."""

import contextlib
from collections.abc import Iterator

from samedevice.model.codes import Code
from samedevice.model.findings import Remark, note
from samedevice.model.report import Note
from samedevice.runtime import debug
from samedevice.runtime.journal import journal


@contextlib.contextmanager
def contained(doing: str, remarks: list[Remark] | None = None) -> Iterator[None]:
    """Stop any error of the block, and tell the user. `doing` completes "samedevice failed to".

    The sentence is added to the `remarks` of the finding that lacks something because of it, or else becomes
    a note of the run. The traceback goes to the debug output.
    """
    try:
        yield
    except Exception as error:
        report(doing, error, remarks)


def report(doing: str, error: BaseException, remarks: list[Remark] | None = None) -> None:
    """As `contained`, for an error that has been caught already."""
    debug.show_error(doing, error)
    text = f"samedevice failed to {doing}: {error!r}"
    if remarks is None:
        journal.record_note(Note(Code.DIAGNOSIS_FAILED, text))
    else:
        remarks.append(note(text))
