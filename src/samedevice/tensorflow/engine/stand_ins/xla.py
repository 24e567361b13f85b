"""Running one operator through XLA, whose CPU backend has layouts and dtypes that the kernels lack."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from samedevice.tensorflow.engine.kernel_call import Array, NoStandIn
from samedevice.tensorflow.internals import NodeDef

# A GPU's kernels for these take layouts that the CPU's refuse.
LAYOUT_OPERATORS = """
    AvgPool AvgPoolGrad AvgPool3D AvgPool3DGrad
    Conv Conv2D Conv2DBackpropFilter Conv2DBackpropInput Conv3D Conv3DBackpropFilterV2 Conv3DBackpropInputV2
    DepthToSpace SpaceToDepth
    DepthwiseConv2dNative DepthwiseConv2dNativeBackpropFilter DepthwiseConv2dNativeBackpropInput
    MaxPool MaxPoolV2 MaxPoolGrad MaxPoolGradV2 MaxPoolGradGrad MaxPoolGradGradV2
    MaxPool3D MaxPool3DGrad MaxPool3DGradGrad
""".split()  # noqa: SIM905

CHANNELS_FIRST = ("NCHW", "NCDHW", "NCHW_VECT_C", "CHANNELS_FIRST")
_NARROW = (tf.float16, tf.bfloat16, tf.bool)


def run(node: Any, inputs: Sequence[Array]) -> list[Array]:
    """The node's outputs, computed in float32 if its dtype is narrower."""
    if "Apply" in node.op:  # an optimizer's update, in place
        raise NoStandIn(f"the GPU kernel of `{node.op}` for this dtype")
    serialized_node = _widened_node(node).SerializeToString(deterministic=True)
    tensors = [_widened_tensor(array) for array in inputs]
    specs = tuple(tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in tensors)
    try:
        return [output.numpy() for output in _compiled(serialized_node, specs)(*tensors)]
    except ValueError as error:  # shapes that no device would accept
        raise tf.errors.InvalidArgumentError(None, None, str(error)) from None
    except tf.errors.OpError as error:
        if "XLA_CPU_JIT" in error.message or isinstance(error, tf.errors.UnimplementedError):
            raise NoStandIn(f"the GPU kernel of `{node.op}`, which has no counterpart on the CPU") from None
        raise


def _widened_node(node: Any) -> Any:
    """A copy of the node with float32 for each narrower dtype, and without the placer's own attributes."""
    public = {name: attribute for name, attribute in node.attr.items() if not name.startswith("_")}
    wide = NodeDef(op=node.op, attr=public)
    for attribute in wide.attr.values():
        if attribute.HasField("type") and attribute.type in _NARROW:
            attribute.type = tf.float32.as_datatype_enum
    return wide


def _widened_tensor(array: Array) -> Any:
    return tf.constant(array.astype("float32") if tf.as_dtype(array.dtype) in _NARROW else array)


@functools.lru_cache(maxsize=1024)
def _compiled(serialized_node: bytes, specs: tuple[Any, ...]) -> Any:
    """A function that runs the node through XLA. The node is passed as bytes so that it can be a key."""
    node = NodeDef.FromString(serialized_node)

    def bridged(*inputs: Any) -> Any:
        return tf.compat.v1.get_default_graph().create_op(node.op, inputs, attrs=dict(node.attr)).outputs

    return tf.function(bridged, jit_compile=True, autograph=False).get_concrete_function(*specs)
