"""The arguments that a GPU's kernels refuse, and the CPU's accept."""

import math
from collections.abc import Callable

import tensorflow as tf

from samedevice.tensorflow.engine.kernel_call import KernelCall, Refusal
from samedevice.tensorflow.engine.rules import determinism

# The real kernels of these refuse some options as they are built.
REFUSED_WHEN_BUILT = ("CTCLossV2", "TridiagonalSolve")

_INT32_MAX = 2**31 - 1


def refusal(call: KernelCall) -> Refusal | None:
    """How a GPU refuses the call's arguments, if it does."""
    rule = RULES.get(call.node.op)
    return rule(call) if rule else None


def _invalid(message: str) -> Refusal:
    return Refusal(tf.errors.INVALID_ARGUMENT, message)


def _bincount(call: KernelCall) -> Refusal | None:
    _values, _size, weights = call.input_shapes()
    if not math.prod(weights) or not determinism.uses_histogram(call):
        return None
    return Refusal(
        tf.errors.UNIMPLEMENTED,
        "Weights are not yet supported by the GPU implementation of Bincount. Please use "
        "unsorted_segment_sum instead or put Bincount inside tf.function(jit_compile=True).",
    )


def _local_response_normalization(call: KernelCall) -> Refusal | None:
    beta, radius, bias = (call.attribute(name) for name in ("beta", "depth_radius", "bias"))
    if beta < 0.01:
        return _invalid(f"cuDNN requires beta >= 0.01, got: {beta:g}")
    if not 1 <= radius <= 7:
        return _invalid(f"cuDNN requires depth_radius in [1, 7], got: {radius}")
    if bias < 1e-5:
        return _invalid(f"cuDNN requires bias >= 1e-5, got: {bias:g}")
    return None


def _sparse_product(call: KernelCall) -> Refusal | None:
    """The GPU's kernel counts with 32 bits."""
    _indices, values, sparse_shape, dense = call.inputs()
    if sparse_shape.shape != (2,) or dense.ndim != 2:
        return None
    rows = int(sparse_shape[1 if call.attribute("adjoint_a") else 0])
    columns = dense.shape[0 if call.attribute("adjoint_b") else 1]
    if max(*sparse_shape.tolist(), dense.size, values.size, rows * columns) >= _INT32_MAX:
        return _invalid("Cannot use GPU for > 2^31 entry inputs")
    if values.size * columns >= _INT32_MAX:
        return _invalid("Cannot use GPU when output.shape[1] * nnz(a) > 2^31")
    return None


def _counted_segments(call: KernelCall) -> Refusal | None:
    """The CPU's kernel takes zero segments, as in an empty batch, and the GPU's wants at least one."""
    count = call.inputs()[-1]
    return _invalid("segment ids must be >= 0") if count.ndim == 0 and count == 0 else None


RULES: dict[str, Callable[[KernelCall], Refusal | None]] = {
    "Bincount": _bincount,
    "DenseBincount": _bincount,
    "LRN": _local_response_normalization,
    "LRNGrad": _local_response_normalization,
    "SparseSegmentMeanWithNumSegments": _counted_segments,
    "SparseSegmentSqrtNWithNumSegments": _counted_segments,
    "SparseSegmentSumWithNumSegments": _counted_segments,
    "SparseTensorDenseMatMul": _sparse_product,
}
