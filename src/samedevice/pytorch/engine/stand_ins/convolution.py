"""Convolutions that only cuDNN has: fused ones, which TorchScript puts in frozen modules, and empty ones."""

from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch.engine import cudnn
from samedevice.pytorch.engine.operator_call import OperatorCall
from samedevice.pytorch.engine.stand_ins.invocation import Invocation
from samedevice.pytorch.engine.stand_ins.registry import stands_in_for, wraps


@stands_in_for("cudnn_convolution_relu")
def _rectified(*arguments: Any) -> Tensor:
    return torch.conv2d(*arguments).relu_()


@stands_in_for("cudnn_convolution_add_relu")
def _added_and_rectified(
    image: Tensor, weight: Tensor, other: Tensor, scale: float | None, *rest: Any
) -> Tensor:
    return torch.conv2d(image, weight, *rest).add_(other, alpha=1 if scale is None else scale).relu_()


def _is_transposed(call: OperatorCall) -> bool:
    return bool(call.options.get("transposed"))


@wraps("_convolution", when=_is_transposed)
def _transposed(call: Invocation) -> Tensor:
    """Its padding may take away the whole result, which the CPU refuses."""
    image, weight = call.input, call.weight
    options = call.stride, call.padding, call.dilation, call.output_padding
    sizes = [
        (size - 1) * step - 2 * padding + spacing * (taps - 1) + extra + 1
        for size, taps, step, padding, spacing, extra in zip(
            image.shape[2:], weight.shape[2:], *options, strict=False
        )
    ]
    if min(sizes, default=1) != 0 or len(sizes) != image.dim() - 2 or not cudnn.takes(image.dtype):
        return call.run()
    return image.new_empty((image.size(0), weight.size(1) * call.groups, *sizes))


@wraps("convolution_backward", when=_is_transposed)
def _transposed_backward(call: Invocation) -> Any:
    if call.grad_output.numel() or not call.input.numel():
        return call.run()
    shapes = call.input.shape, call.weight.shape, call.grad_output.shape[1:2]
    wanted = zip(shapes, call.output_mask, strict=True)
    return tuple(call.weight.new_zeros(shape) if is_wanted else None for shape, is_wanted in wanted)
