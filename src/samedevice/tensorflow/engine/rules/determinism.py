"""The GPU kernels that refuse to run once determinism is on.

No environment variable lifts these refusals. Segment reductions, scatters into resource variables and
depthwise convolutions are not among them, since they switch to a deterministic kernel.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from samedevice.tensorflow.engine.kernel_call import KernelCall, Refusal

# The real kernels of these refuse as they are built, and so do those of a scatter into a reference variable.
REFUSED_WHEN_BUILT = (
    "DenseBincount",
    "FakeQuantWithMinMaxVarsGradient",
    "FakeQuantWithMinMaxVarsPerChannelGradient",
    "MaxPoolGradWithArgmax",
)

_DEBUG_MODES = {3: "CONCISE_HEALTH", 4: "FULL_HEALTH"}  # those that add numbers up


def refusal(call: KernelCall) -> Refusal | None:
    """How a GPU refuses the call while determinism is on, if it does."""
    rule = RULES.get(call.node.op)
    if rule is None or not rule.applies(call):
        return None
    mode = _DEBUG_MODES.get(call.attribute("tensor_debug_mode"))
    return Refusal(tf.errors.UNIMPLEMENTED, rule.message.format(debug_mode=mode))


def _always(_call: KernelCall) -> bool:
    return True


def _has_elements(call: KernelCall) -> bool:
    return math.prod(call.input_shapes()[0]) > 0


def _is_frozen(call: KernelCall) -> bool:
    return not call.attribute("is_training") and _has_elements(call)


def _has_one_column(call: KernelCall) -> bool:
    (shape,) = call.input_shapes()
    return len(shape) >= 2 and shape[-1] == 1


def _multiplies_anything(call: KernelCall) -> bool:
    _indices, values, sparse_shape, dense = call.inputs()
    return values.size > 0 and dense.size > 0 and bool(sparse_shape.all())


def _sums_for_the_debugger(call: KernelCall) -> bool:
    return call.attribute("tensor_debug_mode") in _DEBUG_MODES


def uses_histogram(call: KernelCall) -> bool:
    """Whether a bincount takes the GPU's histogram kernel. Rows and binary outputs have their own."""
    has_rows = call.node.op == "DenseBincount" and len(call.input_shapes()[0]) > 1
    return not has_rows and not call.attribute("binary_output", False)


def _fills_histogram(call: KernelCall) -> bool:
    _values, size, _weights = call.inputs()
    return uses_histogram(call) and size.ndim == 0 and bool(size > 0)


class _Rule(NamedTuple):
    message: str  # TensorFlow's own, misspellings included
    applies: Callable[[KernelCall], bool] = _always


def _not_available(what: str) -> str:
    return f"A deterministic GPU implementation of {what} is not currently available."


def _not_supported(what: str) -> str:
    return f"Determinism is not yet supported {what}."


def _only_through_python(operator: str, spelling: str) -> str:
    return (
        f"The GPU implementation of {operator} that would have been executed is not deterministic. Note that "
        f"the Python API uses an alternative, deterministic, GPU-accelerated path "
        f"when {spelling} is enabled."
    )


_BINCOUNT = _Rule(_not_supported("in GPU implementation of Bincount"), _fills_histogram)
_BATCH_NORM = _Rule(_not_available("fused batch-norm backprop, when training is disabled,"), _is_frozen)

RULES = {
    "AdjustContrastv2": _Rule(_not_available("AdjustContrastv2"), _has_elements),
    "Bincount": _BINCOUNT,
    "CropAndResizeGradBoxes": _Rule(
        "Deterministic GPU implementation of CropAndResizeBackpropBoxes not available."
    ),
    "CropAndResizeGradImage": _Rule(
        "Deterministic GPU implementation of CropAndResizeBackpropImage not available."
    ),
    "DebugNumericSummaryV2": _Rule(
        _not_supported("for DebugNumericSummaryV2 when tensor_debug_mode is {debug_mode}"),
        _sums_for_the_debugger,
    ),
    "DenseBincount": _BINCOUNT,  # for a kernel that was built before determinism was turned on
    "Dilation2DBackpropFilter": _Rule(_not_supported("for Dilation2DBackpropFilter")),
    "Dilation2DBackpropInput": _Rule(_not_supported("for Dilation2DBackpropInput")),
    "FusedBatchNormGrad": _BATCH_NORM,
    "FusedBatchNormGradV2": _BATCH_NORM,
    "FusedBatchNormGradV3": _BATCH_NORM,
    "ResizeNearestNeighborGrad": _Rule(_not_available("ResizeNearestNeighborGrad")),
    "SoftmaxCrossEntropyWithLogits": _Rule(
        _only_through_python("SoftmaxCrossEntropyWithLogits", "determinism")
    ),
    "SparseSoftmaxCrossEntropyWithLogits": _Rule(
        _only_through_python("SparseSoftmaxCrossEntropyWithLogits", "determinsim")
    ),
    "SparseTensorDenseMatMul": _Rule(_not_available("SparseTensorDenseMatmulOp"), _multiplies_anything),
    "Svd": _Rule(_not_supported("for SVD of matrices with 1 column"), _has_one_column),
}
