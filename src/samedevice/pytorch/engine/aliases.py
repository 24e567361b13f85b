"""A GPU tensor's bytes, seen as a CPU tensor."""

import torch
from torch import Tensor

from samedevice.pytorch import gpu


def host_alias(tensor: Tensor) -> Tensor:
    """A CPU tensor that shares a GPU tensor's bytes, outside autograd. Any other tensor is its own alias."""
    return torch.ops.samedevice.host_alias(tensor.detach()) if gpu.is_on_gpu(tensor) else tensor
