"""`leaf.to(gpu)` is no longer a leaf, so its gradients go to the tensor that it was copied from."""

from typing import Any

import torch

from samedevice.runtime.objects import is_a


def copied_leaf(tensor: Any) -> Any:
    """The leaf that `tensor` is a direct copy of, on any device and in any dtype, or else None."""
    node = tensor.grad_fn
    if node is None or not node.name().startswith("ToCopyBackward"):
        return None
    return getattr(node.next_functions[0][0], "variable", None)


def is_moved_leaf(value: Any) -> bool:
    """Whether a move to another device is all that keeps a tensor from being a leaf."""
    leaf = copied_leaf(value) if is_a(value, torch.Tensor) else None
    return leaf is not None and leaf.device != value.device and leaf.dtype == value.dtype
