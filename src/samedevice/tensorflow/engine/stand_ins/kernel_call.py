"""One run of an operator that the core hands to Python."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import node_def_pb2

from samedevice.model.places import Place
from samedevice.tensorflow.engine import interface
from samedevice.tensorflow.tracking import origins

Array = Any  # a NumPy array


class Unbridged(Exception):
    """A GPU would run this and we cannot. The text completes "samedevice cannot simulate"."""


class Call:
    def __init__(self, core: ctypes.CDLL, request: Any, thread: int) -> None:
        self._core, self._request, self._thread = core, request, thread
        facts = request.contents
        self.node = node_def_pb2.NodeDef.FromString(ctypes.string_at(facts.node, facts.node_size))
        self.step: bytes = facts.step
        self.cpu_code: int = facts.cpu_code
        self.cpu_message: str = facts.cpu_message.decode(errors="replace")
        self.output_dtypes = [tf.as_dtype(dtype) for dtype in facts.output_dtypes[: facts.output_count]]

    def inputs(self) -> list[Array]:
        """Views of TensorFlow's memory, valid until the call ends."""
        facts = self._request.contents
        return [self._view(array) for array in facts.inputs[: facts.input_count]]

    def _view(self, array: interface.Array) -> Array:
        dtype, shape = tf.as_dtype(array.dtype), array.shape[: array.rank]
        if not (dtype.is_floating or dtype.is_integer or dtype.is_complex or dtype.is_bool):
            raise Unbridged(f"the GPU kernel of `{self.node.op}` for {dtype.name} tensors")
        if not math.prod(shape):
            return np.zeros(shape, dtype.as_numpy_dtype)
        memory = (ctypes.c_char * (math.prod(shape) * dtype.size)).from_address(array.data)
        return np.frombuffer(memory, dtype.as_numpy_dtype).reshape(shape)

    def attribute(self, name: str, default: Any = None) -> Any:
        if name not in self.node.attr:
            return default
        attribute = self.node.attr[name]
        if attribute.HasField("list"):
            return [text.decode() for text in attribute.list.s] or list(attribute.list.i)
        value = getattr(attribute, attribute.WhichOneof("value"))
        return value.decode() if isinstance(value, bytes) else value

    def place(self) -> Place | None:
        return origins.running(self.node.op, self.node.name, self._thread)[1]

    def finish(self, outputs: Sequence[Array]) -> None:
        values = [
            np.asarray(output, dtype.as_numpy_dtype, order="C")
            for output, dtype in zip(outputs, self.output_dtypes, strict=True)
        ]
        arrays = [
            interface.Array(0, each.ndim, (ctypes.c_int64 * each.ndim)(*each.shape), each.ctypes.data)
            for each in values
        ]
        self._core.samedevice_finish(self._request, 0, b"", (interface.Array * len(arrays))(*arrays))

    def fail(self, code: int, message: str) -> None:
        self._core.samedevice_finish(self._request, int(code), message.encode(), None)
