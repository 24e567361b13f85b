"""The one entry point of diagnosis for TensorFlow."""

import tensorflow as tf

from samedevice.model.findings import Error, Finding
from samedevice.model.places import innermost_user
from samedevice.model.report import Limit
from samedevice.runtime import internal_errors, stacks
from samedevice.runtime.journal import journal
from samedevice.tensorflow import messages
from samedevice.tensorflow.diagnose import causes
from samedevice.tensorflow.tracking import snapshots


def diagnose(error: BaseException) -> Finding | None:
    """The finding for one of TensorFlow's device errors, or None for any other error."""
    if not isinstance(error, tf.errors.OpError | RuntimeError | ValueError):
        return None
    parsed = messages.parse(str(error))
    if parsed is None:
        _record_any_limit(error)
        return None
    snapshot = snapshots.of(error)
    keras_chose_xla = snapshot.keras_xla is not None and snapshot.keras_xla.automatic
    if parsed.fails_without_gpu and not keras_chose_xla:
        return None
    finding = parsed.as_finding(snapshot.places, Error(type(error).__name__, str(error)))
    finding.remarks += snapshot.internal_errors
    with internal_errors.contained("trace the cause", finding.remarks):
        causes.add_cause(finding, parsed, snapshot)
    return finding


def _record_any_limit(error: BaseException) -> None:
    """Record a limit if XLA's CPU backend, which compiles for virtual GPUs, is what refused the program."""
    if isinstance(error, tf.errors.OpError) and (complaint := messages.cpu_backend_complaint(str(error))):
        place = innermost_user(stacks.traceback_places(error))
        journal.record_limit(Limit(f"what only XLA's GPU backend compiles: {complaint}", place))
