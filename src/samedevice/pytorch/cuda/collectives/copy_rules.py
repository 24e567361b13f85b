"""What `copy_` refuses. Both backends move some of a call's tensors with it, and so refuse the same."""

from collections.abc import Iterable

import torch
from torch import Tensor

from samedevice.pytorch.explanations import explained


def without_repeats(tensors: Iterable[Tensor], library: str) -> None:
    """Refuse a tensor whose elements share their memory, as those that `expand` makes do."""
    for tensor in tensors:
        dimensions = zip(tensor.shape, tensor.stride(), strict=True) if tensor.layout == torch.strided else ()
        if tensor.numel() and any(size > 1 and stride == 0 for size, stride in dimensions):
            raise _refusal(
                "unsupported operation: more than one element of the written-to tensor refers to a single "
                "memory location. Please clone() the tensor before performing the operation.",
                f"{library} passes this tensor through `copy_`, so it cannot be an expanded view",
            )


def writable(tensors: Iterable[Tensor], library: str) -> None:
    """Also refuse a tensor that autograd lets nobody change, such as a parameter."""
    for tensor in tensors:
        without_repeats([tensor], library)
        base = tensor if tensor._base is None else tensor._base
        if torch.is_grad_enabled() and tensor.requires_grad and (tensor.is_leaf or base.is_leaf):
            subject = "a leaf Variable" if tensor.is_leaf else "a view of a leaf Variable"
            raise _refusal(
                f"{subject} that requires grad is being used in an in-place operation.",
                f"{library} passes this tensor through `copy_`, so it needs `detach()` or `no_grad`",
            )


def _refusal(message: str, explanation: str) -> Exception:
    return RuntimeError(explained(message, explanation))
