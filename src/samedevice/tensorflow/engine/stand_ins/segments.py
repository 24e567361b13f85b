"""Segment reductions whose ids are unsorted or out of range, which a GPU does not check."""

import numpy as np
import tensorflow as tf

from samedevice.tensorflow.engine.kernel_call import Array, KernelCall
from samedevice.tensorflow.engine.stand_ins import tolerance
from samedevice.tensorflow.engine.stand_ins.tolerance import Tolerance

_BAD_IDS = "segment ids are not increasing|Segment id -?\\d+ out of range|segment ids must be"
_BAD_IDS_FAULT = "a list of segment ids that is unsorted or out of range"
_BAD_IDS_EFFECT = "drops rows or puts them in another segment"


def _unsorted(call: KernelCall, data: Array, ids: Array, count: Array) -> list[Array]:
    dropped = np.where(ids < count, ids, -1)  # the CPU drops a row whose id is negative
    return [getattr(tf.raw_ops, call.node.op)(data=data, segment_ids=dropped, num_segments=count)]


def _in_order(ids: Array) -> Array:
    """The ids, with each lowered to the smallest that follows it.

    What a GPU makes of unsorted ids is unspecified. TensorFlow's documentation names this outcome.
    """
    return np.minimum.accumulate(ids[::-1])[::-1]


def _sorted(call: KernelCall, data: Array, ids: Array) -> list[Array] | None:
    if ids[-1] < 0:  # the last id gives the size of the result, so a GPU checks that one
        return None
    ids = _in_order(ids)
    kept = ids >= 0
    return [getattr(tf.raw_ops, call.node.op)(data=data[kept], segment_ids=ids[kept])]


def _sparse(call: KernelCall, data: Array, indices: Array, ids: Array, *count: Array) -> list[Array] | None:
    segments = int(count[0] if count else ids[-1] + 1)
    if segments <= 0:
        return None
    ids = _in_order(ids)
    kept = (ids >= 0) & (ids < segments)
    indices, ids = indices[kept], ids[kept]
    if ((indices < 0) | (indices >= len(data))).any():
        raise tolerance.unpredictable(call, tolerance.BAD_INDEX)
    reduce = getattr(tf.raw_ops, call.node.op.removesuffix("WithNumSegments") + "WithNumSegments")
    return [reduce(data=data, indices=indices, segment_ids=ids, num_segments=segments)]


_SPARSE = [f"SparseSegment{how}" for how in ("Sum", "Mean", "SqrtN")]

OPERATORS = {
    **{
        f"UnsortedSegment{how}": [Tolerance(_unsorted, "drops the row")]
        for how in ("Sum", "Prod", "Min", "Max")
    },
    **{
        f"Segment{how}": [Tolerance(_sorted, _BAD_IDS_EFFECT, _BAD_IDS_FAULT, _BAD_IDS)]
        for how in ("Sum", "Mean", "Prod", "Min", "Max")
    },
    **{
        name + end: [Tolerance(_sparse, _BAD_IDS_EFFECT, _BAD_IDS_FAULT, _BAD_IDS), Tolerance(None)]
        for name in _SPARSE
        for end in ("", "WithNumSegments")
    },
    **{
        name + end: [Tolerance(None, complaint="out of range|Invalid number of segments")]
        for name in _SPARSE
        for end in ("Grad", "GradV2")
    },
}
