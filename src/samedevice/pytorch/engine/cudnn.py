"""When CUDA hands a layer to cuDNN, rather than to its own kernels."""

import torch

from samedevice.model import cards
from samedevice.pytorch import gpu


def takes(dtype: torch.dtype) -> bool:
    """Whether cuDNN is there, is turned on, and has that dtype on this card."""
    has_dtype = dtype != torch.bfloat16 or gpu.capability() >= cards.AMPERE
    return has_dtype and torch.backends.cudnn.enabled and not gpu.is_apples()
