"""Collectives in a quick run: large tensors are not sent, and a loop learns that its ranks work together."""

from types import ModuleType

from samedevice.pytorch.quick import placeholders
from samedevice.runtime import patches
from samedevice.runtime.import_hooks import after_import

_PACKAGE = "samedevice.pytorch.cuda.collectives"  # its modules are imported when a program makes a group

_started = 0


def install() -> None:
    after_import(f"{_PACKAGE}.transport", _leave_out_large_tensors)
    after_import(f"{_PACKAGE}.worker_threads", lambda module: module.on_submit.add(_note_collective))


def count() -> int:
    return _started


def _note_collective() -> None:
    global _started
    _started += 1


def _leave_out_large_tensors(transport: ModuleType) -> None:
    # The sender and the receiver must decide alike, so it goes by size and not by content.
    omission = transport.Omission(placeholders.is_large, placeholders.mark_hollow)
    patches.replace(transport, "omission", omission, "a quick run sends no large tensors")
