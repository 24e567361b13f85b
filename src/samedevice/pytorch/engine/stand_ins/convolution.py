"""cuDNN's fused convolutions, which TorchScript puts in frozen modules."""

from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch.engine.stand_ins.registry import stands_in_for


@stands_in_for("cudnn_convolution_relu")
def _rectified(*arguments: Any) -> Tensor:
    return torch.conv2d(*arguments).relu_()


@stands_in_for("cudnn_convolution_add_relu")
def _added_and_rectified(
    image: Tensor, weight: Tensor, other: Tensor, scale: float | None, *rest: Any
) -> Tensor:
    return torch.conv2d(image, weight, *rest).add_(other, alpha=1 if scale is None else scale).relu_()
