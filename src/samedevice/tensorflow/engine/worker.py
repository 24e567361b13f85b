"""Answering the core's requests: a screening at once, and a stand-in on a thread of its own."""

import queue
import threading

import numpy as np
import tensorflow as tf

from samedevice.model.report import Limit
from samedevice.runtime import debug, limits
from samedevice.runtime.journal import journal
from samedevice.tensorflow import internals
from samedevice.tensorflow.engine.interface import RequestPointer, TensorFlowCore
from samedevice.tensorflow.engine.kernel_call import KernelCall, NoStandIn, Refusal
from samedevice.tensorflow.engine.rules import screening
from samedevice.tensorflow.engine.stand_ins import nccl, selection


class StandInWorker:
    """Answers the core's requests in turn, on a thread that is clear of the program's tapes and scopes."""

    def __init__(self, core: TensorFlowCore) -> None:
        self._core = core
        self._calls: queue.SimpleQueue[KernelCall] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="samedevice-bridge", daemon=True)
        self._starting = threading.Lock()

    def submit(self, request: RequestPointer) -> None:
        """Take a request. The core calls this on whichever thread runs the operator."""
        call = KernelCall(self._core, request, threading.get_ident())
        if call.is_screening:  # the core waits for this answer, so the rules run no operator
            _answer(call)
            return
        self._calls.put(call)
        with self._starting:
            if self._thread.ident is None:
                self._thread.start()

    def is_current_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def _serve(self) -> None:
        with internals.eager_mode(), tf.device("/CPU:0"), np.errstate(all="ignore"):
            while True:
                _answer(self._calls.get())


def _answer(call: KernelCall) -> None:
    """End the call, whatever goes wrong: the program would wait for ever for one that got no answer."""
    try:
        if call.is_screening:
            screening.screen(call)
        elif call.node.op in nccl.OPERATORS:
            nccl.join(call)
        elif isinstance(answer := selection.compute(call), Refusal):
            call.fail(answer.code, answer.message)
        else:
            call.finish(answer)
    except tf.errors.OpError as error:
        call.fail(error.error_code, error.message)
    except NoStandIn as error:
        _decline(call, str(error))
    except Exception as error:
        debug.show_error(f"compute `{call.node.op}`", error)
        _decline(call, f"`{call.node.op}` as used here ({error!r})")


def _decline(call: KernelCall, needed: str) -> None:
    journal.record_limit(Limit(needed, call.place()))
    call.fail(tf.errors.UNIMPLEMENTED, limits.sentence(needed))
