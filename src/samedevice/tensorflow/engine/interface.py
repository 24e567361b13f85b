"""Building the core against the installed TensorFlow, and its C interface (core/core.h)."""

import ctypes
import re
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path

import tensorflow as tf

from samedevice import native

MAX_LOGICAL_GPUS = 256
_RELEASES = ("2.20", "2.21")


class Array(ctypes.Structure):
    _fields_ = (("dtype", c_int), ("rank", c_int), ("shape", POINTER(c_int64)), ("data", c_void_p))


class Request(ctypes.Structure):
    _fields_ = (
        ("node", c_void_p),
        ("node_size", c_size_t),
        ("step", c_char_p),
        ("cpu_code", c_int),
        ("cpu_message", c_char_p),
        ("inputs", POINTER(Array)),
        ("input_count", c_int),
        ("output_dtypes", POINTER(c_int)),
        ("output_count", c_int),
    )


class Plan(ctypes.Structure):
    _fields_ = (
        ("count", c_int),
        ("bytes", c_int64 * MAX_LOGICAL_GPUS),
        ("enforced", c_bool * MAX_LOGICAL_GPUS),
        ("error", c_char * 512),
    )


CountGpus = CFUNCTYPE(c_int)
MakePlan = CFUNCTYPE(None, c_void_p, c_size_t, POINTER(Plan))
Submit = CFUNCTYPE(None, POINTER(Request))
BuiltOnCpu = CFUNCTYPE(None, c_char_p, c_char_p, c_char_p, c_char_p)


class Hooks(ctypes.Structure):
    _fields_ = (
        ("kernels_built", POINTER(c_uint64)),
        ("count_gpus", CountGpus),
        ("plan", MakePlan),
        ("submit", Submit),
        ("built_on_cpu", BuiltOnCpu),
    )


def refusal() -> str | None:
    """Why this TensorFlow cannot be given virtual GPUs, if it cannot."""
    wanted = f"install `tensorflow=={_RELEASES[-1]}.*` for Linux on x86-64"
    release = re.fullmatch(r"(\d+\.\d+)\.\d+", tf.__version__)
    if not release or release[1] not in _RELEASES:
        return f"TensorFlow {tf.__version__} is not supported, only {' and '.join(_RELEASES)}: {wanted}"
    if not tf.test.is_built_with_cuda():
        return (
            f"this build of TensorFlow {tf.__version__} has no GPU kernels, as with `tensorflow-cpu` and the "
            f"wheels for ARM and macOS, so it does not know a GPU's rules: {wanted}"
        )
    return None


def load() -> ctypes.CDLL:
    libraries = [*tf.sysconfig.get_link_flags(), "-l:libtensorflow_cc.so.2"]
    core = native.Core(
        "tensorflow",
        f"the virtual GPU for TensorFlow {tf.__version__}",
        Path(__file__).with_name("core"),
        f"{tf.__version__} {tf.version.GIT_VERSION} {tf.version.COMPILER_VERSION}",
        ["-O1", "-fvisibility=hidden", *tf.sysconfig.get_compile_flags(), *libraries],
    )
    library = ctypes.CDLL(str(native.library_for(core)))
    library.samedevice_install.restype = library.samedevice_swap_kernels.restype = c_bool
    library.samedevice_finish.restype = None
    return library
