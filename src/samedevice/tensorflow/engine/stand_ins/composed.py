"""Operators that only a GPU has, made from others."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from samedevice.tensorflow.engine.kernel_call import Array, KernelCall
from samedevice.tensorflow.engine.stand_ins import xla
from samedevice.tensorflow.internals import NodeDef

_ACTIVATIONS = {"Identity": tf.identity, "Relu": tf.nn.relu, "Relu6": tf.nn.relu6, "Elu": tf.nn.elu}


def _ctc_loss(call: KernelCall) -> list[Array]:
    """Run the CPU's loss with the classes rotated: cuDNN's blank is the first, and the CPU's the last."""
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


def _fourier(transform: Callable[..., Array]) -> Callable[[KernelCall], list[Array]]:
    def compute(call: KernelCall) -> list[Array]:
        signal, lengths, axes = call.inputs()
        return [transform(signal, lengths.tolist(), axes.tolist())]

    return compute


def _part(call: KernelCall, operator: str, attributes: str, inputs: list[Array]) -> list[Array]:
    """Run one of the operators that a fused node is made of, with those of the node's attributes."""
    kept = {name: call.node.attr[name] for name in attributes.split() if name in call.node.attr}
    return xla.run(NodeDef(op=operator, attr=kept), inputs)


def _fused_convolution(call: KernelCall) -> list[Array]:
    image, kernel, bias = call.inputs()
    attributes = "T strides padding explicit_paddings data_format dilations"
    (output,) = _part(call, "Conv2D", attributes, [image, kernel])
    output = tf.nn.bias_add(output, bias.astype(output.dtype), call.attribute("data_format"))
    for name in call.attribute("fused_ops")[1:]:  # the first is `BiasAdd`
        if name == "LeakyRelu":
            output = tf.nn.leaky_relu(output, call.attribute("leakyrelu_alpha"))
        else:
            output = _ACTIVATIONS[name](output)
    return [output]


def _fused_batch_norm(call: KernelCall) -> list[Array]:
    inputs = call.inputs()
    own_inputs, side_inputs = inputs[:5], inputs[5:]  # the latter are added before the activation
    attributes = "T U epsilon exponential_avg_factor data_format is_training"
    output, *statistics = _part(call, "FusedBatchNormV3", attributes, own_inputs)
    return [_ACTIVATIONS[call.attribute("activation_mode")](sum(side_inputs, output)), *statistics]


OPERATORS: dict[str, Callable[[KernelCall], list[Array]]] = {
    # What Grappler makes of several nodes that are placed on a GPU.
    "_FusedConv2D": _fused_convolution,
    "_FusedBatchNormEx": _fused_batch_norm,
    "CTCLossV2": _ctc_loss,
    "FFTND": _fourier(np.fft.fftn),
    "IFFTND": _fourier(np.fft.ifftn),
    "RFFTND": _fourier(np.fft.rfftn),
    "IRFFTND": _fourier(np.fft.irfftn),
}
