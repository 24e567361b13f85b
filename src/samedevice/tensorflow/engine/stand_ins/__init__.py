"""Computing in Python what a GPU's kernel can do and the CPU's cannot."""

import contextlib
import ctypes
import queue
import threading
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from samedevice.model.report import Limit
from samedevice.runtime.journal import journal
from samedevice.tensorflow.engine.stand_ins import composed, indexing, nccl, rnn, xla
from samedevice.tensorflow.engine.stand_ins.kernel_call import Array, Call, Unbridged

_COMPOSED = {**composed.OPERATORS, **rnn.OPERATORS}

# The core hands these over when their CPU kernel fails, and any other when it has none.
RETRIED = (*xla.LAYOUT_OPERATORS, *indexing.OPERATORS, "_FusedConv2D")
# These never reach their CPU kernel, which would not always refuse what it cannot compute.
REPLACED = (
    "_FusedBatchNormEx",
    *(
        f"{name}:{layout}"
        for name in (*xla.LAYOUT_OPERATORS, "_FusedConv2D")
        for layout in xla.CHANNELS_FIRST
    ),
)


class Worker:
    """Runs the calls in turn on a thread of its own, clear of the program's tapes and scopes."""

    def __init__(self, core: ctypes.CDLL) -> None:
        self._core = core
        self._calls: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="samedevice-bridge", daemon=True)
        self._starting = threading.Lock()

    def submit(self, request: Any) -> None:
        self._calls.put(Call(self._core, request, threading.get_ident()))
        with self._starting:
            if self._thread.ident is None:
                self._thread.start()

    def _serve(self) -> None:
        with context.eager_mode(), tf.device("/CPU:0"), np.errstate(all="ignore"):
            while True:
                _answer(self._calls.get())


def _answer(call: Call) -> None:
    try:
        if call.node.op in nccl.OPERATORS:
            nccl.join(call)
        elif (outputs := _compute(call)) is not None:
            call.finish(outputs)
        else:
            call.fail(call.cpu_code, call.cpu_message)
    except tf.errors.OpError as error:
        call.fail(error.error_code, error.message)
    except Exception as error:  # the program would wait for ever for a call that got no answer
        needed = str(error) if isinstance(error, Unbridged) else f"`{call.node.op}` as used here ({error!r})"
        journal.record_limit(Limit(needed, call.place()))
        call.fail(tf.errors.UNIMPLEMENTED, f"samedevice cannot simulate {needed}")


def _compute(call: Call) -> list[Array] | None:
    """The outputs, or None if a GPU would fail as the CPU did."""
    operator = call.node.op
    if call.cpu_code == tf.errors.RESOURCE_EXHAUSTED:
        return None
    if operator in _COMPOSED:
        return _COMPOSED[operator](call)
    if call.cpu_code and operator in indexing.OPERATORS:
        return indexing.tolerate(call)
    if not call.cpu_code or "CPU" in call.cpu_message:
        return xla.run(call.node, call.inputs())
    if operator.startswith("Conv"):  # the CPU refuses groups and dilations in many ways, some as bad shapes
        with contextlib.suppress(tf.errors.OpError, Unbridged):
            return xla.run(call.node, call.inputs())
    return None
