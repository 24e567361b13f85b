"""Putting a tensor on another device and back, so that everyone who holds it sees the change.

A tensor's *twin* is a tensor on the other device over the same bytes. To *flip* a tensor is to exchange what
its Python object stands for with its twin. So identities, containers and closures need no copying, and a
write in place is seen on both sides. The tensors that autograd has saved are never changed.

Gradients cross between twins in two ways. A tensor with a history gets a twin that is computed from it. A
leaf's twin is a leaf too, since optimizers insist on that, and `gradients.py` hands its gradient over.
"""

import functools
import weakref
from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch.engine import core
from samedevice.pytorch.gpu import is_on_gpu

CPU = -1  # in place of a GPU's number, as `Tensor.get_device` has it


class Pair:
    """What belongs to a tensor that has been flipped, for as long as that lives."""

    __slots__ = ("history", "holds_twin", "spare", "tensor")

    def __init__(self, tensor: Tensor, twin: Tensor) -> None:
        self.tensor = weakref.ref(tensor, functools.partial(_forget, id(tensor)))
        self.spare = twin  # whichever of the two the tensor's object does not stand for
        self.holds_twin = False  # the tensor's object does, and the spare is the original
        self.history = tensor.grad_fn  # as of the last flip


pairs: dict[int, Pair] = {}  # by the tensors' ids
trained_leaves: dict[int, Pair] = {}  # those of the pairs whose twins both gather gradients


def _forget(key: int, _reference: object, tables: Any = (pairs, trained_leaves)) -> None:
    for table in tables:  # an argument, since this may be called while Python shuts down
        table.pop(key, None)


class _Crossing(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor, device: int) -> Tensor:
        context.home = tensor.device
        context.set_materialize_grads(False)
        return torch.ops.samedevice.twin.default(tensor, device)

    @staticmethod
    def backward(context: Any, gradient: Tensor | None) -> tuple[Tensor | None, None]:
        return None if gradient is None else gradient.to(context.home), None


CROSSING_NAME = f"{_Crossing.__name__}Backward"  # as a printed tensor shows it


def flip(tensor: Tensor, device: int) -> None:
    """Move a CPU tensor to a GPU, or the reverse. Raises `RuntimeError` for one that cannot be moved."""
    pair, history = pairs.get(id(tensor)), tensor.grad_fn
    is_current = (
        pair is not None
        and pair.history is history
        and pair.spare.get_device() == device
        and core.are_twins(tensor._cdata, pair.spare._cdata)
    )
    if pair is None or not is_current:
        pair = _new_pair(tensor, device)
    gradient = tensor.grad if history is None else None
    core.swap_tensors(tensor, pair.spare)
    pair.holds_twin = not pair.holds_twin
    if history is not None:
        pair.history = tensor.grad_fn
    elif gradient is not None:  # only the side that is in use has one
        pair.spare.grad = None
        if gradient.get_device() != device:
            flip(gradient, device)
        tensor.grad = gradient


def _new_pair(tensor: Tensor, device: int) -> Pair:
    key = id(tensor)
    trained_leaves.pop(key, None)
    if not tensor.requires_grad:
        pairs[key] = Pair(tensor, torch.ops.samedevice.twin.default(tensor, device))
        return pairs[key]
    # The twin outlasts the call, so it must not depend on the call's `no_grad`.
    with torch.inference_mode(tensor.is_inference()), torch.enable_grad():
        if tensor.is_leaf:
            twin = torch.ops.samedevice.twin.default(tensor, device).requires_grad_()
            pairs[key] = trained_leaves[key] = Pair(tensor, twin)
        else:
            pairs[key] = Pair(tensor, _Crossing.apply(tensor, device))
    return pairs[key]


def can_flip(tensor: Tensor) -> bool:
    """False for the tensors of other devices, and those that only wrap others, as `torch.func`'s do."""
    if not (tensor.is_cpu or is_on_gpu(tensor)) or tensor.is_mkldnn:
        return False
    wraps_others = type(tensor).__torch_dispatch__ is not torch._C._disabled_torch_dispatch_impl
    return not wraps_others and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
