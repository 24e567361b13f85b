"""Two-dimensional pooling, where XLA's rules are not those of a GPU's kernels."""

import tensorflow as tf

from samedevice.tensorflow.engine.kernel_call import Array, KernelCall

ACROSS_CHANNELS = "Depthwise max pooling is currently only implemented for CPU devices."
MAX_OPERATORS = ("MaxPool", "MaxPoolGrad", "MaxPoolGradV2")

_CHANNELS_LAST, _CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)  # the axes, in their new order


def is_across_channels(call: KernelCall) -> bool:
    """Whether the call pools over several channels, as XLA can and a GPU's kernel cannot."""
    if call.node.op not in ("AvgPool", "MaxPool", "MaxPoolV2"):
        return False
    window = call.attribute("ksize") or call.inputs()[1].tolist()
    return len(window) == 4 and window[call.attribute("data_format").index("C")] > 1


def channels_first_max(call: KernelCall) -> list[Array]:
    """Run the CPU's kernel on transposed images.

    XLA will not do: it refuses explicit padding, and also the gradient while determinism is on.
    """
    inputs = call.inputs()
    images = [tf.transpose(image, _CHANNELS_LAST) for image in inputs[:3]]
    window, strides = inputs[3:] or (call.attribute("ksize"), call.attribute("strides"))
    paddings = call.attribute("explicit_paddings", [])  # before and after, for each axis
    if paddings:
        paddings = [paddings[2 * axis + side] for axis in _CHANNELS_LAST for side in (0, 1)]
    options = {
        "ksize": [int(window[axis]) for axis in _CHANNELS_LAST],
        "strides": [int(strides[axis]) for axis in _CHANNELS_LAST],
        "padding": call.attribute("padding"),
        "explicit_paddings": paddings,
    }
    if call.node.op == "MaxPool":
        result = tf.raw_ops.MaxPool(input=images[0], **options)
    else:
        image, pooled, gradient = images
        result = tf.raw_ops.MaxPoolGrad(orig_input=image, orig_output=pooled, grad=gradient, **options)
    return [tf.transpose(result, _CHANNELS_FIRST)]
