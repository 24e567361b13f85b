"""Giving TensorFlow its virtual GPUs."""

import ctypes
import functools
import os
from typing import Any

import tensorflow as tf
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.eager import context
from tensorflow.python.ops import gen_collective_ops
from tensorflow.python.util import _pywrap_determinism

from samedevice.config.settings import Settings
from samedevice.errors import SetupError
from samedevice.model.codes import Code
from samedevice.model.report import Note
from samedevice.runtime import stacks
from samedevice.runtime.journal import journal
from samedevice.tensorflow.engine import interface, stand_ins
from samedevice.tensorflow.engine.gpus import Gpus
from samedevice.tensorflow.observe import cpu_fallbacks
from samedevice.tensorflow.patching import after

# Registered for the GPU alone, though their code runs anywhere.
_DEVICE_INDEPENDENT = ("_CopyFromGpuToHost", "_CopyFromHostToGpu", "ExperimentalMapDataset")
_UNKNOWN_TABLE = (
    f"the kernel table of this build of TensorFlow {tf.__version__} is not laid out as in the official "
    "wheels: install one of those"
)


def install(settings: Settings) -> None:
    eager = context.context_safe()
    if eager and eager._initialized:
        raise SetupError(
            "TensorFlow has already fixed its devices: turn samedevice on before the first tensor is made "
            "(in a notebook, restart the kernel)"
        )
    core, gpus = interface.load(), Gpus(settings)
    hooks = interface.Hooks(
        ctypes.pointer(journal.new_operator_counter()),
        interface.CountGpus(gpus.count),
        interface.MakePlan(gpus.plan),
        interface.Submit(stand_ins.Worker(core).submit),
        interface.BuiltOnCpu(cpu_fallbacks.notice),
    )
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(hooks))  # the core uses them even as Python shuts down
    lists = (
        " ".join(names).encode() for names in (stand_ins.RETRIED, stand_ins.REPLACED, _DEVICE_INDEPENDENT)
    )
    if not core.samedevice_install(ctypes.byref(hooks), *lists):
        raise SetupError(_UNKNOWN_TABLE)
    if eager:
        eager._physical_devices = None  # the program may have listed them already
    _keep_xla_off_cuda()
    _keep_collectives_off_nccl()
    # Custom operators bring CUDA kernels of their own.
    after(pywrap_tf_session, "TF_LoadLibrary", lambda *_: core.samedevice_swap_kernels())
    after(_pywrap_determinism, "enable", _note_determinism)


def _keep_xla_off_cuda() -> None:
    """XLA's newer runtime opens CUDA itself, where the older one uses the device's stream."""
    flags = os.environ.get("TF_XLA_FLAGS", "")
    os.environ["TF_XLA_FLAGS"] = f"{flags} --tf_xla_enable_device_api_for_gpu=false".strip()


def _keep_collectives_off_nccl() -> None:
    """TensorFlow's ring algorithms give the same results."""

    def by_ring(collective: Any) -> Any:
        @functools.wraps(collective)
        def call(*args: Any, **kwargs: Any) -> Any:
            return collective(*args, **{**kwargs, "communication_hint": "ring"})

        return call

    for name in ("reduce", "gather", "bcast_send", "bcast_recv"):
        for full_name in (f"collective_{name}", f"collective_{name}_v2"):
            setattr(gen_collective_ops, full_name, by_ring(getattr(gen_collective_ops, full_name)))


def _note_determinism(_result: None, enabled: bool) -> None:
    if enabled:
        message = "a real GPU refuses a few operators once determinism is on, and a virtual one does not"
        journal.record_note(Note(Code.NOT_COVERED, message, stacks.current_user_place()))
