"""Lookups with an index out of range, which the CPU's kernels refuse and a GPU's let through."""

import numpy as np
import tensorflow as tf

from samedevice.tensorflow.engine.kernel_call import Array, KernelCall
from samedevice.tensorflow.engine.stand_ins import tolerance
from samedevice.tensorflow.engine.stand_ins.tolerance import Tolerance


def _gather(call: KernelCall, params: Array, indices: Array, axis: Array = None) -> list[Array]:
    """Gather from `params` with a row of zeros added, to which every bad index is pointed."""
    batch_dims = call.attribute("batch_dims", 0)
    axis = (batch_dims if axis is None else int(axis)) % params.ndim
    size = params.shape[axis]
    zeros = np.zeros((*params.shape[:axis], 1, *params.shape[axis + 1 :]), params.dtype)
    safe = np.where((indices >= 0) & (indices < size), indices, size)
    return [tf.gather(np.concatenate([params, zeros], axis), safe, axis=axis, batch_dims=batch_dims)]


def _gather_nd(_call: KernelCall, params: Array, indices: Array) -> list[Array]:
    depth = indices.shape[-1]
    valid = ((indices >= 0) & (indices < np.asarray(params.shape[:depth]))).all(axis=-1)
    output = np.zeros(valid.shape + params.shape[depth:], params.dtype)
    output[valid] = params[tuple(indices[valid].T)]
    return [output]


def _cross_entropy(_call: KernelCall, logits: Array, labels: Array) -> list[Array]:
    valid = (labels >= 0) & (labels < logits.shape[1])
    loss, gradient = tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(features=logits, labels=labels * valid)
    return [np.where(valid, loss, np.nan), np.where(valid[:, None], gradient, np.nan)]


def _partition(call: KernelCall, data: Array, partitions: Array) -> list[Array]:
    if (partitions < 0).any():  # it would displace the rows of the other partitions
        raise tolerance.unpredictable(call, "a negative partition")
    return [data[partitions == number] for number in range(call.attribute("num_partitions"))]


def _sparse_product(
    call: KernelCall, indices: Array, values: Array, shape: Array, dense: Array
) -> list[Array]:
    """An entry outside the result's rows is dropped, and one outside the shared axis makes its row NaN."""
    options = {name: call.attribute(name) for name in ("adjoint_a", "adjoint_b")}
    row_axis, shared_axis = (1, 0) if options["adjoint_a"] else (0, 1)
    inside = (indices >= 0) & (indices < shape)
    valid = inside.all(axis=1)
    product = tf.raw_ops.SparseTensorDenseMatMul(
        a_indices=indices[valid], a_values=values[valid], a_shape=shape, b=dense, **options
    ).numpy()
    product[indices[inside[:, row_axis] & ~inside[:, shared_axis], row_axis]] = np.nan
    return [product]


OPERATORS = {
    **{name: [Tolerance(_gather, "returns zeros")] for name in ("Gather", "GatherV2", "ResourceGather")},
    **{name: [Tolerance(_gather_nd, "returns zeros")] for name in ("GatherNd", "ResourceGatherNd")},
    "DynamicPartition": [Tolerance(_partition, "drops the row")],
    "SparseSoftmaxCrossEntropyWithLogits": [Tolerance(_cross_entropy, "returns NaN")],
    "SparseTensorDenseMatMul": [
        Tolerance(_sparse_product, "drops the entry or returns NaN", complaint="from index.* out of bounds")
    ],
    "CropAndResize": [Tolerance(None, fault="a box that is not finite", complaint="is not finite")],
    "ReverseSequence": [Tolerance(None, fault="a length out of range", complaint="^seq_lens\\(")],
    # This is the complaint with `validate_indices=False`. Otherwise a GPU checks them too.
    "SparseToDense": [Tolerance(None, complaint="Indices are not valid")],
}
