"""From TensorFlow's error to a finding. Works alike on virtual and real GPUs."""

import re

import tensorflow as tf

from samedevice.model.findings import Error, Finding, Remark, note
from samedevice.model.report import Limit
from samedevice.runtime import stacks
from samedevice.runtime.failures import Diagnoser
from samedevice.runtime.journal import journal
from samedevice.tensorflow import messages
from samedevice.tensorflow.diagnose import causes
from samedevice.tensorflow.tracking import origins, snapshots

_HOST_XLA_LIMIT = re.compile(r"[^\n]*(custom call[^\n]* (Host|CPU)|on the CPU backend)[^\n]*", re.IGNORECASE)


def start() -> Diagnoser:
    origins.watch()
    snapshots.watch()
    return _diagnose


def _diagnose(error: BaseException) -> Finding | None:
    if not isinstance(error, tf.errors.OpError | RuntimeError | ValueError):
        return None
    text, where = str(error), snapshots.of(error)
    failure = messages.parse(text)
    if not failure:
        if isinstance(error, tf.errors.OpError) and (limit := _HOST_XLA_LIMIT.search(text)):
            place = next(
                (each for each in reversed(stacks.traceback_stack(error.__traceback__)) if each.user), None
            )
            journal.record_limit(Limit(f"what only XLA's GPU backend compiles: {limit[0].strip()}", place))
        return None
    if failure.only_by_xla and not (where.keras_xla and where.keras_xla.automatic):
        return None
    finding = Finding(
        failure.code,
        failure.sentence(),
        where.places,
        Error(type(error).__name__, text),
        operator=failure.operator,
        wanted_device=failure.device,
        remarks=[note(failure.why)],
    )
    try:
        causes.explain(finding, failure, where)
    except Exception as trouble:  # the finding stands without its cause
        finding.remarks.append(note(f"samedevice failed to trace the cause: {trouble!r}"))
    return finding
