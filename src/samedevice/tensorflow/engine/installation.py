"""Giving TensorFlow its virtual GPUs."""

import ctypes
import os
from typing import Any

import tensorflow as tf

from samedevice.config.settings import Settings
from samedevice.errors import SetupError
from samedevice.nvml import bookings
from samedevice.runtime import patches
from samedevice.runtime.journal import journal
from samedevice.runtime.listeners import Listeners
from samedevice.tensorflow import internals
from samedevice.tensorflow.engine import interface
from samedevice.tensorflow.engine.gpus import GpuPlanner
from samedevice.tensorflow.engine.rules import screening
from samedevice.tensorflow.engine.stand_ins import selection
from samedevice.tensorflow.engine.worker import StandInWorker

# Told when a kernel is built for the CPU and no GPU kernel would have matched: its operator, its node's name,
# and the lists of its inputs' and its outputs' dtypes.
on_cpu_only_kernel: Listeners[[bytes, bytes, bytes, bytes]] = Listeners()

# These operators are registered for the GPU alone, though their code runs anywhere.
_DEVICE_INDEPENDENT = ("_CopyFromGpuToHost", "_CopyFromHostToGpu", "ExperimentalMapDataset")

# What `samedevice_install` changes, and why.
_NATIVE_CHANGES = {
    "tensorflow::GlobalKernelRegistry": "GPU kernels run the CPU's code, and CPU kernels report a fallback",
    "tensorflow::DeviceFactory": "our factory of GPUs outranks CUDA's",
    "absl::LogSink": "Grappler logs an error for each GPU that CUDA does not know",
}


def install(settings: Settings) -> None:
    """Register the virtual GPUs. Raises `SetupError` if it is too late, or the build is not a known one."""
    if internals.has_fixed_devices():
        raise SetupError(
            "TensorFlow has already fixed its devices: turn samedevice on before the first tensor is made "
            "(in a notebook, restart the kernel)"
        )
    core = interface.load_core()
    _install_core(core, settings)
    internals.forget_physical_devices()
    _keep_xla_off_cuda()
    for operation in ("reduce", "gather", "bcast_send", "bcast_recv"):
        _keep_off_nccl(f"collective_{operation}")
        _keep_off_nccl(f"collective_{operation}_v2")
    patches.call_after(
        internals.pywrap_tf_session,
        "TF_LoadLibrary",
        lambda *_arguments: core.samedevice_swap_kernels(),
        "custom operators bring CUDA kernels of their own",
    )


def _install_core(core: interface.TensorFlowCore, settings: Settings) -> None:
    worker = StandInWorker(core)
    planner = GpuPlanner(settings, asked_by_us=worker.is_current_thread)
    major, minor = planner.card.capability
    hooks = interface.CoreHooks(
        card_name=planner.card.name.encode(),
        capability=f"{major}.{minor}".encode(),
        kernels_built=ctypes.pointer(journal.new_operator_counter()),
        count_gpus=interface.CountGpus(planner.count),
        plan=interface.MakePlan(planner.plan),
        submit=interface.Submit(worker.submit),
        built_on_cpu=interface.BuiltOnCpu(on_cpu_only_kernel.tell),
    )
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(hooks))  # the core uses them even as Python shuts down
    if not core.samedevice_install(hooks, _operator_lists()):
        raise SetupError(
            f"the kernel table of this build of TensorFlow {tf.__version__} is not laid out as in the "
            "official wheels: install one of those"
        )
    for target, reason in _NATIVE_CHANGES.items():
        patches.record_native(target, reason)
    bookings.publish("tensorflow", planner.booked)


def _operator_lists() -> interface.OperatorLists:
    lists = {
        "retried": selection.RETRIED,
        "replaced": selection.REPLACED,
        "device_independent": _DEVICE_INDEPENDENT,
        "checked_when_built": screening.CHECKED_WHEN_BUILT,
        "always_screened": screening.ALWAYS,
        "screened_if_deterministic": screening.IF_DETERMINISTIC,
        "screened_if_outside_variable": screening.IF_OUTSIDE_VARIABLE,
    }
    return interface.OperatorLists(**{field: " ".join(names).encode() for field, names in lists.items()})


def _keep_xla_off_cuda() -> None:
    flags = os.environ.get("TF_XLA_FLAGS", "")
    os.environ["TF_XLA_FLAGS"] = f"{flags} --tf_xla_enable_device_api_for_gpu=false".strip()
    reason = "XLA's newer runtime opens CUDA itself, where the older one uses the device's stream"
    patches.record_native("$TF_XLA_FLAGS", reason)


def _keep_off_nccl(name: str) -> None:
    """Make a collective use TensorFlow's ring algorithm, whatever its caller asks for."""
    collective = getattr(internals.gen_collective_ops, name)

    @patches.wrapping(
        internals.gen_collective_ops, name, "NCCL needs CUDA, and a ring gives the same results"
    )
    def by_ring(*args: Any, **kwargs: Any) -> Any:
        return collective(*args, **{**kwargs, "communication_hint": "ring"})
