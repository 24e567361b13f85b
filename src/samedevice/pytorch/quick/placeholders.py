"""Asking and telling the core which tensors are placeholders, on whichever device they are."""

from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch.engine.aliases import host_alias
from samedevice.pytorch.quick import core


def is_dense(value: Any) -> bool:
    """Whether this is a tensor of the kind that can be a placeholder."""
    return type(value) in (Tensor, torch.nn.Parameter) and value.layout == torch.strided and not value.is_meta


def is_real(tensor: Tensor) -> bool:
    host = host_alias(tensor)
    return core.is_real(host._cdata)


def is_large(tensor: Tensor) -> bool:
    return tensor.numel() > core.LARGE and (tensor.is_floating_point() or tensor.is_complex())


def is_large_placeholder(tensor: Tensor) -> bool:
    return is_large(tensor) and not is_real(tensor)


def mark_hollow(tensor: Tensor) -> None:
    """Note that a tensor lacks the values that it was meant to get."""
    host = host_alias(tensor)
    core.mark_hollow(host._cdata)


def mark_incomplete(value: Any) -> None:
    """If this is a tensor, note that skipped rounds would have written to it."""
    if is_dense(value):
        host = host_alias(value)
        core.mark_derived(host._cdata)


def leave_uncomputed(tensor: Tensor) -> None:
    """Make a placeholder of a CPU tensor that a fused kernel was to write. A small one gets values now."""
    if is_large(tensor):
        mark_hollow(tensor)
    else:
        mark_incomplete(tensor.fill_(0.5))
