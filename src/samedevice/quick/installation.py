"""Making this process part of a quick run. A framework adds its own part when it is imported."""

import os

from samedevice.model.codes import Code
from samedevice.model.report import Note
from samedevice.quick import blame, loading, record, source_lookup, trackers
from samedevice.runtime.import_hooks import after_import
from samedevice.runtime.journal import journal


def install() -> None:
    """Call this while Python starts, before the hooks that watch for errors are installed."""
    # Little is computed, so OpenMP's threads would spend the run spinning, each on a core of its own.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    for part in (loading, record, blame, trackers, source_lookup):
        part.install()
    message = "--quick shortens only PyTorch's work, so TensorFlow's is done in full"
    after_import("tensorflow", lambda _module: journal.record_note(Note(Code.NOT_COVERED, message)))
