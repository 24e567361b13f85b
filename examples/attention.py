"""Passes on an A100, and fails on a T4 and on a Mac. Try `samedevice run --card T4 examples/attention.py`."""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

device = "cuda" if torch.cuda.is_available() else "mps"
x = torch.randn(2, 4, 16, 64, dtype=torch.float16, device=device)
with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
    y = torch.nn.functional.scaled_dot_product_attention(x, x, x)
total = y.double().sum()
