"""One run of an operator that the core hands to Python."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from samedevice.model.places import Place
from samedevice.tensorflow.engine.interface import ArrayView, RequestPointer, TensorFlowCore
from samedevice.tensorflow.internals import NodeDef
from samedevice.tensorflow.tracking import origins

Array = Any  # a NumPy array


class NoStandIn(Exception):
    """A GPU would run this and we cannot. The text completes "samedevice cannot simulate"."""


class Refusal(NamedTuple):
    """The error with which a GPU's kernel ends a call."""

    code: int  # such as `tf.errors.UNIMPLEMENTED`
    message: str


class KernelCall:
    """The core's request, in Python's terms. It must be ended, once, by `finish`, `fail` or `proceed`."""

    def __init__(self, core: TensorFlowCore, request: RequestPointer, thread: int) -> None:
        self._core, self._request, self._thread = core, request, thread
        fields = request.contents
        self.node = NodeDef.FromString(ctypes.string_at(fields.node, fields.node_size))
        self.step: bytes = fields.step  # equal for the nodes that run in one step and loop iteration
        self.is_screening: bool = fields.is_screening  # the kernel has yet to run, and may be refused
        self.cpu_code: int = fields.cpu_code  # how the CPU's kernel failed, or 0 if there is none
        self.cpu_message: str = fields.cpu_message.decode(errors="replace")
        self.output_dtypes = [tf.as_dtype(dtype) for dtype in fields.output_dtypes[: fields.output_count]]

    def inputs(self) -> list[Array]:
        """The operator's inputs, as views of TensorFlow's memory that are valid until the call ends."""
        fields = self._request.contents
        return [self._as_array(view) for view in fields.inputs[: fields.input_count]]

    def input_shapes(self) -> list[tuple[int, ...]]:
        """The shapes of the operator's inputs, whatever their dtypes."""
        fields = self._request.contents
        return [tuple(view.shape[: view.rank]) for view in fields.inputs[: fields.input_count]]

    def _as_array(self, view: ArrayView) -> Array:
        dtype, shape = tf.as_dtype(view.dtype), view.shape[: view.rank]
        if not (dtype.is_floating or dtype.is_integer or dtype.is_complex or dtype.is_bool):
            raise NoStandIn(f"the GPU kernel of `{self.node.op}` for {dtype.name} tensors")
        if not math.prod(shape):  # an empty tensor has no memory
            return np.zeros(shape, dtype.as_numpy_dtype)
        memory = (ctypes.c_char * (math.prod(shape) * dtype.size)).from_address(view.data)
        return np.frombuffer(memory, dtype.as_numpy_dtype).reshape(shape)

    def attribute(self, name: str, default: Any = None) -> Any:
        """One of the node's attributes, as a Python number, text or list."""
        if name not in self.node.attr:
            return default
        attribute = self.node.attr[name]
        if attribute.HasField("list"):
            return [text.decode() for text in attribute.list.s] or list(attribute.list.i)
        value = getattr(attribute, attribute.WhichOneof("value"))
        return value.decode() if isinstance(value, bytes) else value

    def place(self) -> Place | None:
        """The user's line that asked for the operator."""
        return origins.running_operator(self.node.op, self.node.name, self._thread).place

    def finish(self, outputs: Sequence[Array]) -> None:
        """End the call with these outputs, which are cast to the operator's dtypes and copied."""
        arrays = [
            np.asarray(output, dtype.as_numpy_dtype, order="C")
            for output, dtype in zip(outputs, self.output_dtypes, strict=True)
        ]
        views = (ArrayView * len(arrays))(*map(_view_of, arrays))
        self._core.samedevice_finish(self._request, tf.errors.OK, b"", views)

    def proceed(self, *last_inputs: Array) -> None:
        """End a screening, so that the kernel runs. Arrays of the same dtypes may replace its last inputs."""
        arrays = [np.asarray(array, order="C") for array in last_inputs]
        views = (ArrayView * len(arrays))(*map(_view_of, arrays))
        self._core.samedevice_proceed(self._request, views, len(arrays))

    def fail(self, code: int, message: str) -> None:
        """End the call with one of TensorFlow's errors."""
        self._core.samedevice_finish(self._request, int(code), message.encode(), None)


def _view_of(array: Array) -> ArrayView:
    """An array as the core reads it. The core knows its dtype already."""
    shape = (ctypes.c_int64 * array.ndim)(*array.shape)
    return ArrayView(rank=array.ndim, shape=shape, data=array.ctypes.data)
