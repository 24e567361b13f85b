"""The private modules and attributes of TensorFlow and Keras that samedevice uses.

No other module names one, except as a patch's target. The frames that we recognise are in `landmarks.py`.
"""

import threading
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.python import pywrap_tfe
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function
from tensorflow.python.framework import kernels
from tensorflow.python.ops import gen_collective_ops, resource_variable_ops
from tensorflow.python.ops.resource_variable_ops import BaseResourceVariable
from tensorflow.python.util import _pywrap_determinism as pywrap_determinism
from tensorflow.python.util import tf_stack

# What other modules patch or construct. They may also call any function below.
__all__ = [
    "BaseResourceVariable",
    "Function",
    "NodeDef",
    "gen_collective_ops",
    "pywrap_determinism",
    "pywrap_tf_session",
    "pywrap_tfe",
]

KERAS_TRAINER_MODULE = "keras.src.trainers.trainer"


class VariableFacts(NamedTuple):
    name: str
    dtype: str
    shape: list[int] | None


def has_fixed_devices() -> bool:
    """Whether TensorFlow has made its devices, which it does once, when it first needs one."""
    eager = context.context_safe()
    return eager is not None and eager._initialized


def forget_physical_devices() -> None:
    """Make TensorFlow list its physical devices anew, in case the program has listed them already."""
    eager = context.context_safe()
    if eager is not None:
        eager._physical_devices = None


def requested_device() -> str:
    """The device of this thread's innermost eager `tf.device` scope, or the empty string."""
    return context.context().device_name


def is_deterministic() -> bool:
    """Whether `enable_op_determinism()` or `TF_DETERMINISTIC_OPS` has turned determinism on."""
    return pywrap_determinism.is_enabled()


def eager_mode() -> Any:
    """A context manager in which operators run at once, even if the program has turned that off."""
    return context.eager_mode()


def autograph_source_map() -> Mapping[tuple[str, int], tuple[str, int, str]]:
    """By file and line of the generated code that this thread runs: the original file, line and function."""
    return tf_stack._source_mapper_stacks[threading.get_ident()][-1].get_effective_source_map()


def parameter_names(function_name: bytes) -> list[str]:
    """What a graph function calls its inputs, which is how its errors name them."""
    signature = context.get_function_def(function_name.decode()).signature
    return [parameter.name for parameter in signature.input_arg]


def gpu_dtypes(operator: str) -> set[str]:
    """The names of the dtypes for which an operator has a GPU kernel."""
    return {
        tf.as_dtype(dtype).name
        for kernel in kernels.get_registered_kernels_for_op(operator).kernel
        for constraint in kernel.constraint
        for dtype in constraint.allowed_values.list.type
        if kernel.device_type == "GPU" and constraint.name in ("T", "dtype")
    }


def handle_of(variable: Any) -> Any:
    """The handle of a variable that is being made, or None if it is no real variable with a plain handle."""
    # Each assignment returns an "unread variable", which shares the handle of the real one.
    if isinstance(variable, resource_variable_ops._UnreadVariable):
        return None
    return variable._handle if isinstance(variable._handle, tf.Tensor) else None


def variable_facts(variable: Any) -> VariableFacts:
    """Describe a variable that is being made. Its public properties may not work until that is done."""
    shape = variable._shape.as_list() if variable._shape.is_fully_defined() else None
    return VariableFacts(variable._handle_name.removesuffix(":0"), variable._dtype.name, shape)


def is_reference_variable(tensor: Any) -> bool:
    """Whether a graph's tensor is a variable in the style of TensorFlow 1, which has no handle."""
    return tensor.dtype._is_ref_dtype


def is_xla_function(function: Any) -> bool:
    """Whether a `tf.function` is compiled by XLA."""
    return bool(function._jit_compile)


def is_xla_model(value: object) -> bool:
    """Whether an object of any kind is a Keras model that is compiled by XLA."""
    return getattr(value, "_jit_compile", None) is True


def traced_graphs(function: Any) -> list[Any]:
    """The graphs that a `tf.function` has been traced to."""
    return [concrete.graph for concrete in function._function_cache.values()]


def keras_trainers(trainer_module: ModuleType) -> list[type]:
    """The class that gives Keras's models `compile`. It is found by its members, as releases rename it."""
    classes = [value for value in vars(trainer_module).values() if isinstance(value, type)]
    return [found for found in classes if {"compile", "jit_compile"} <= vars(found).keys()]
