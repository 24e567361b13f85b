"""Running one operator through XLA, whose CPU backend has layouts and dtypes that the kernels lack."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import node_def_pb2

from samedevice.tensorflow.engine.stand_ins.kernel_call import Array, Unbridged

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
        raise Unbridged(f"the GPU kernel of `{node.op}` for this dtype")
    wide = node_def_pb2.NodeDef(op=node.op, attr={k: v for k, v in node.attr.items() if k[0] != "_"})
    for attribute in wide.attr.values():
        if attribute.HasField("type") and attribute.type in _NARROW:
            attribute.type = tf.float32.as_datatype_enum
    tensors = [
        tf.constant(each.astype("float32") if tf.as_dtype(each.dtype) in _NARROW else each) for each in inputs
    ]
    specs = tuple(tf.TensorSpec(each.shape, each.dtype) for each in tensors)
    try:
        return [
            each.numpy() for each in _compiled(wide.SerializeToString(deterministic=True), specs)(*tensors)
        ]
    except ValueError as error:  # shapes that no device would accept
        raise tf.errors.InvalidArgumentError(None, None, str(error)) from None
    except tf.errors.OpError as error:
        if "XLA_CPU_JIT" in error.message or isinstance(error, tf.errors.UnimplementedError):
            raise Unbridged(f"the GPU kernel of `{node.op}`, which has no counterpart on the CPU") from None
        raise


@functools.lru_cache(maxsize=1024)
def _compiled(serialized_node: bytes, specs: tuple[Any, ...]) -> Any:
    node = node_def_pb2.NodeDef.FromString(serialized_node)

    def bridged(*inputs: Any) -> Any:
        return tf.compat.v1.get_default_graph().create_op(node.op, inputs, attrs=dict(node.attr)).outputs

    return tf.function(bridged, jit_compile=True, autograph=False).get_concrete_function(*specs)
