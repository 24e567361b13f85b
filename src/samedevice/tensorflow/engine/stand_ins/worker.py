"""The thread on which the stand-ins run."""

import queue
import threading

import numpy as np
import tensorflow as tf

from samedevice.model.report import Limit
from samedevice.runtime import debug, limits
from samedevice.runtime.journal import journal
from samedevice.tensorflow import internals
from samedevice.tensorflow.engine.interface import RequestPointer, TensorFlowCore
from samedevice.tensorflow.engine.stand_ins import nccl, selection
from samedevice.tensorflow.engine.stand_ins.kernel_call import KernelCall, NoStandIn


class StandInWorker:
    """Answers the core's requests in turn, on a thread that is clear of the program's tapes and scopes."""

    def __init__(self, core: TensorFlowCore) -> None:
        self._core = core
        self._calls: queue.SimpleQueue[KernelCall] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="samedevice-bridge", daemon=True)
        self._starting = threading.Lock()

    def submit(self, request: RequestPointer) -> None:
        """Queue a request. The core calls this on whichever thread runs the operator."""
        self._calls.put(KernelCall(self._core, request, threading.get_ident()))
        with self._starting:
            if self._thread.ident is None:
                self._thread.start()

    def _serve(self) -> None:
        with internals.eager_mode(), tf.device("/CPU:0"), np.errstate(all="ignore"):
            while True:
                _answer(self._calls.get())


def _answer(call: KernelCall) -> None:
    """End the call, whatever goes wrong: the program would wait for ever for one that got no answer."""
    try:
        if call.node.op in nccl.OPERATORS:
            nccl.join(call)
        elif (outputs := selection.compute(call)) is not None:
            call.finish(outputs)
        else:
            call.fail(call.cpu_code, call.cpu_message)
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
