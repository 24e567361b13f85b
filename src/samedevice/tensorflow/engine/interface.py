"""The core's C interface, and building the core against the installed TensorFlow.

The structures mirror those of `core/core.h`, where their fields are explained.
"""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

import tensorflow as tf

from samedevice import native

MAX_LOGICAL_GPUS = 256
PLAN_ERROR_BYTES = 512


class ArrayView(ctypes.Structure):
    _fields_ = (("dtype", c_int), ("rank", c_int), ("shape", POINTER(c_int64)), ("data", c_void_p))


class KernelRequest(ctypes.Structure):
    _fields_ = (
        ("node", c_void_p),
        ("node_size", c_size_t),
        ("step", c_char_p),
        ("is_screening", c_bool),
        ("cpu_code", c_int),
        ("cpu_message", c_char_p),
        ("inputs", POINTER(ArrayView)),
        ("input_count", c_int),
        ("output_dtypes", POINTER(c_int)),
        ("output_count", c_int),
    )


class DevicePlan(ctypes.Structure):
    _fields_ = (
        ("count", c_int),
        ("bytes", c_int64 * MAX_LOGICAL_GPUS),
        ("enforced", c_bool * MAX_LOGICAL_GPUS),
        ("error_code", c_int),
        ("error", c_char * PLAN_ERROR_BYTES),
    )


class OperatorLists(ctypes.Structure):
    _fields_ = (
        ("retried", c_char_p),
        ("replaced", c_char_p),
        ("device_independent", c_char_p),
        ("checked_when_built", c_char_p),
        ("always_screened", c_char_p),
        ("screened_if_deterministic", c_char_p),
        ("screened_if_outside_variable", c_char_p),
    )


if TYPE_CHECKING:
    RequestPointer = ctypes._Pointer[KernelRequest]
else:
    RequestPointer = POINTER(KernelRequest)

CountGpus = CFUNCTYPE(c_int)
MakePlan = CFUNCTYPE(None, c_void_p, c_size_t, POINTER(DevicePlan))
Submit = CFUNCTYPE(None, RequestPointer)
BuiltOnCpu = CFUNCTYPE(None, c_char_p, c_char_p, c_char_p, c_char_p)


class CoreHooks(ctypes.Structure):
    _fields_ = (
        ("card_name", c_char_p),
        ("capability", c_char_p),
        ("kernels_built", POINTER(c_uint64)),
        ("count_gpus", CountGpus),
        ("plan", MakePlan),
        ("submit", Submit),
        ("built_on_cpu", BuiltOnCpu),
    )


class TensorFlowCore(Protocol):
    """The functions that the compiled core exports."""

    def samedevice_install(self, hooks: CoreHooks, operators: OperatorLists, /) -> bool:
        """Swap the kernels and register the GPUs.

        Returns False, and changes nothing, if TensorFlow's kernel table is not laid out as expected.
        """

    def samedevice_swap_kernels(self) -> bool:
        """Swap the kernels that have been registered since the last swap. Returns as the function above."""

    def samedevice_finish(
        self, request: RequestPointer, code: int, message: bytes, outputs: "ctypes.Array[ArrayView] | None", /
    ) -> None:
        """End a request with an error or, if `code` is 0, with a contiguous array for each output."""

    def samedevice_proceed(
        self, request: RequestPointer, last_inputs: "ctypes.Array[ArrayView]", count: int, /
    ) -> None:
        """End a screening without an error. These contiguous arrays replace the operator's last inputs."""


def load_core() -> TensorFlowCore:
    """The core, compiled now if the cache lacks it."""
    sizes = [f"-DMAX_LOGICAL_GPUS={MAX_LOGICAL_GPUS}", f"-DPLAN_ERROR_BYTES={PLAN_ERROR_BYTES}"]
    libraries = [*tf.sysconfig.get_link_flags(), "-l:libtensorflow_cc.so.2"]
    core = native.Core(
        "tensorflow",
        f"the virtual GPU for TensorFlow {tf.__version__}",
        Path(__file__).with_name("core"),
        f"{tf.__version__} {tf.version.GIT_VERSION} {tf.version.COMPILER_VERSION}",
        ["-fvisibility=hidden", *sizes, *tf.sysconfig.get_compile_flags(), *libraries],
    )
    library = ctypes.CDLL(str(native.library_for(core)))
    library.samedevice_install.argtypes = (POINTER(CoreHooks), POINTER(OperatorLists))
    library.samedevice_install.restype = c_bool
    library.samedevice_swap_kernels.argtypes = ()
    library.samedevice_swap_kernels.restype = c_bool
    library.samedevice_finish.argtypes = (RequestPointer, c_int, c_char_p, POINTER(ArrayView))
    library.samedevice_finish.restype = None
    library.samedevice_proceed.argtypes = (RequestPointer, POINTER(ArrayView), c_int)
    library.samedevice_proceed.restype = None
    return cast(TensorFlowCore, library)
