"""Counting values that belong in no bin, which a GPU does not check."""

import numpy as np
import tensorflow as tf

from samedevice.tensorflow.engine.kernel_call import Array, KernelCall
from samedevice.tensorflow.engine.stand_ins.tolerance import Tolerance


def _bincount(call: KernelCall, values: Array, size: Array, weights: Array) -> list[Array]:
    """Count as a GPU does, in one run of bins for all rows, so that a negative value is in an earlier row."""
    has_rows = call.node.op == "DenseBincount" and values.ndim == 2
    rows = values if has_rows else values.reshape(1, -1)
    bins = rows + int(size) * np.arange(len(rows))[:, None]
    counted = (rows < size) & (bins >= 0)
    counts = np.zeros(len(rows) * int(size), weights.dtype)
    if call.attribute("binary_output", False):
        counts[bins[counted]] = 1
    else:
        np.add.at(counts, bins[counted], weights.reshape(rows.shape)[counted] if weights.size else 1)
    return [counts.reshape(len(rows), int(size)) if has_rows else counts]


def _histogram(_call: KernelCall, values: Array, value_range: Array, bins: Array) -> list[Array]:
    return [tf.histogram_fixed_width(values[~np.isnan(values)], value_range, bins)]


_NEGATIVE = Tolerance(
    _bincount,
    "drops it, or counts it in an earlier row",
    "a negative value",
    "Input \\S+ must be non-negative",
)

OPERATORS = {
    "Bincount": [_NEGATIVE],
    "DenseBincount": [_NEGATIVE],
    "HistogramFixedWidth": [Tolerance(_histogram, "counts it in no bin", "a NaN", "must not contain NaN")],
}
