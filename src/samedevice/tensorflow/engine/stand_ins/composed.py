"""Operators that only a GPU has, made from others."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import node_def_pb2

from samedevice.tensorflow.engine.stand_ins import xla
from samedevice.tensorflow.engine.stand_ins.kernel_call import Array, Call

_ACTIVATIONS = {"Identity": tf.identity, "Relu": tf.nn.relu, "Relu6": tf.nn.relu6, "Elu": tf.nn.elu}


def _ctc_loss(call: Call) -> list[Array]:
    """cuDNN's blank is the first class, and the CPU's is the last."""
    logits, indices, labels, lengths = call.inputs()
    options = ("preprocess_collapse_repeated", "ctc_merge_repeated", "ignore_longer_outputs_than_inputs")
    loss, gradient = tf.raw_ops.CTCLoss(
        inputs=np.roll(logits, -1, axis=2),
        labels_indices=indices,
        labels_values=labels - 1,
        sequence_length=lengths,
        **{name: call.attribute(name) for name in options},
    )
    return [loss, np.roll(gradient, 1, axis=2)]


def _fourier(transform: Callable[..., Array]) -> Callable[[Call], list[Array]]:
    def compute(call: Call) -> list[Array]:
        signal, lengths, axes = call.inputs()
        return [transform(signal, lengths.tolist(), axes.tolist())]

    return compute


def _part(call: Call, operator: str, attributes: str, inputs: list[Array]) -> list[Array]:
    kept = {name: call.node.attr[name] for name in attributes.split() if name in call.node.attr}
    return xla.run(node_def_pb2.NodeDef(op=operator, attr=kept), inputs)


def _fused_convolution(call: Call) -> list[Array]:
    image, kernel, bias = call.inputs()
    attributes = "T strides padding explicit_paddings data_format dilations"
    (output,) = _part(call, "Conv2D", attributes, [image, kernel])
    output = tf.nn.bias_add(output, bias.astype(output.dtype), call.attribute("data_format"))
    for name in call.attribute("fused_ops")[1:]:
        is_leaky = name == "LeakyRelu"
        output = (
            tf.nn.leaky_relu(output, call.attribute("leakyrelu_alpha"))
            if is_leaky
            else _ACTIVATIONS[name](output)
        )
    return [output]


def _fused_batch_norm(call: Call) -> list[Array]:
    inputs = call.inputs()
    attributes = "T U epsilon exponential_avg_factor data_format is_training"
    output, *statistics = _part(call, "FusedBatchNormV3", attributes, inputs[:5])
    return [_ACTIVATIONS[call.attribute("activation_mode")](sum(inputs[5:], output)), *statistics]


OPERATORS: dict[str, Callable[[Call], list[Array]]] = {
    # What Grappler makes of several nodes that are placed on a GPU.
    "_FusedConv2D": _fused_convolution,
    "_FusedBatchNormEx": _fused_batch_norm,
    "CTCLossV2": _ctc_loss,
    "FFTND": _fourier(np.fft.fftn),
    "IFFTND": _fourier(np.fft.ifftn),
    "RFFTND": _fourier(np.fft.rfftn),
    "IRFFTND": _fourier(np.fft.irfftn),
}
