"""Indices out of range, which the CPU's kernels refuse and a GPU's let through."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from samedevice.model.codes import Code
from samedevice.model.report import Note
from samedevice.runtime.journal import journal
from samedevice.tensorflow.engine.stand_ins.kernel_call import Array, KernelCall, NoStandIn

_OUT_OF_RANGE = re.compile("is not in \\[|does not index into|out of range|outside the valid range")
_UPDATES = ("Add", "Sub", "Min", "Max", "Update")


class _Tolerance(NamedTuple):
    """What a GPU's kernel does with an index that is out of range."""

    compute: Callable[..., list[Array]]  # takes the call, and then its inputs
    effect: str  # completes "a GPU silently"


def tolerate(call: KernelCall) -> list[Array] | None:
    """What a GPU gives for a call that the CPU refused, or None if the reason was not an index."""
    if not _OUT_OF_RANGE.search(call.cpu_message):
        return None
    tolerance = OPERATORS[call.node.op]
    if tolerance is None:
        raise NoStandIn(
            f"`{call.node.op}` with an index out of range, which a GPU ignores: {call.cpu_message}"
        )
    compute, effect = tolerance
    outputs = compute(call, *call.inputs())
    message = (
        f"`{call.node.op}` was given an index out of range: the CPU refuses it, and a GPU silently {effect}"
    )
    journal.record_note(Note(Code.TF_INDEX_OUT_OF_RANGE, message, call.place()))
    return outputs


def _gather(call: KernelCall, params: Array, indices: Array, axis: Array = None) -> list[Array]:
    """Gather from `params` with a row of zeros added, to which every bad index is pointed."""
    batch_dims = call.attribute("batch_dims", 0)
    axis = (batch_dims if axis is None else int(axis)) % params.ndim
    size = params.shape[axis]
    zeros = np.zeros((*params.shape[:axis], 1, *params.shape[axis + 1 :]), params.dtype)
    safe = np.where((indices >= 0) & (indices < size), indices, size)
    return [tf.gather(np.concatenate([params, zeros], axis), safe, axis=axis, batch_dims=batch_dims)]


def _within(indices: Array, shape: Any) -> Array:
    """Which of the coordinates, that lie along the last axis of `indices`, are inside the shape."""
    return ((indices >= 0) & (indices < np.asarray(shape[: indices.shape[-1]]))).all(axis=-1)


def _gather_nd(_call: KernelCall, params: Array, indices: Array) -> list[Array]:
    valid = _within(indices, params.shape)
    output = np.zeros(valid.shape + params.shape[indices.shape[-1] :], params.dtype)
    output[valid] = params[tuple(indices[valid].T)]
    return [output]


def _scatter_nd(_call: KernelCall, indices: Array, updates: Array, shape: Array) -> list[Array]:
    valid = _within(indices, shape)
    return [tf.scatter_nd(indices[valid], updates[valid], shape)]


def _tensor_scatter(call: KernelCall, tensor: Array, indices: Array, updates: Array) -> list[Array]:
    valid = _within(indices, tensor.shape)
    return [getattr(tf.raw_ops, call.node.op)(tensor=tensor, indices=indices[valid], updates=updates[valid])]


def _segments(call: KernelCall, data: Array, ids: Array, count: Array) -> list[Array]:
    dropped = np.where(ids < count, ids, -1)  # the CPU drops a row whose id is negative
    return [getattr(tf.raw_ops, call.node.op)(data=data, segment_ids=dropped, num_segments=count)]


def _cross_entropy(_call: KernelCall, logits: Array, labels: Array) -> list[Array]:
    valid = (labels >= 0) & (labels < logits.shape[1])
    loss, gradient = tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(features=logits, labels=labels * valid)
    return [np.where(valid, loss, np.nan), np.where(valid[:, None], gradient, np.nan)]


# None stands for an operator whose tolerance cannot be simulated.
OPERATORS: dict[str, _Tolerance | None] = {
    **dict.fromkeys(("Gather", "GatherV2", "ResourceGather"), _Tolerance(_gather, "returns zeros")),
    **dict.fromkeys(("GatherNd", "ResourceGatherNd"), _Tolerance(_gather_nd, "returns zeros")),
    "ScatterNd": _Tolerance(_scatter_nd, "drops the update"),
    **{f"TensorScatter{how}": _Tolerance(_tensor_scatter, "drops the update") for how in _UPDATES},
    **{
        f"UnsortedSegment{how}": _Tolerance(_segments, "drops the row")
        for how in ("Sum", "Prod", "Min", "Max")
    },
    "SparseSoftmaxCrossEntropyWithLogits": _Tolerance(_cross_entropy, "returns NaN"),
    # The CPU's kernel has changed part of the variable by the time that it refuses.
    **{f"{kind}Scatter{how}": None for kind in ("", "Resource") for how in (*_UPDATES, "Mul", "Div")},
    **{f"{kind}ScatterNd{how}": None for kind in ("", "Resource") for how in _UPDATES},
    **{
        f"SparseSegment{how}{end}": None
        for how in ("Sum", "Mean", "SqrtN")
        for end in ("", "WithNumSegments")
    },
}
