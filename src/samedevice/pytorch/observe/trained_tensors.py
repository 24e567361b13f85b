"""Finding the tensors that a program trains, and reading them without the program's noticing."""

import gc
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from samedevice.model.devices import Device
from samedevice.pytorch.engine.aliases import host_alias
from samedevice.pytorch.gpu import is_on_gpu
from samedevice.pytorch.observe.elements import Elements, checksum
from samedevice.pytorch.tracking.origins import Step, origin_of
from samedevice.runtime.objects import is_a

_PLAIN = (Tensor, torch.nn.Parameter)


def is_trained(value: Any) -> bool:
    """Whether a value is a trainable tensor that is safe to read.

    A view's graph may be in no state to be read, and FSDP frees the memory of the parameters that it shards.
    """
    if type(value) not in _PLAIN or value._is_view() or not value.requires_grad or value.is_nested:
        return False
    try:
        return value.numel() > 0 and value.untyped_storage().nbytes() > 0
    except RuntimeError:  # sparse, or wrapped by a transform
        return False


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    groups = vars(optimizer).get("param_groups", ())
    return [tensor for group in groups for tensor in group["params"] if is_trained(tensor)]


def unstepped_on_gpus() -> list[Tensor]:
    """The trainable GPU tensors, in the whole heap, that no optimizer has."""
    heap = [value for value in gc.get_objects() if issubclass(type(value), (Tensor, Optimizer))]
    optimizers = [value for value in heap if is_a(value, Optimizer)]
    stepped = {id(parameter) for optimizer in optimizers for parameter in parameters_of(optimizer)}
    return [value for value in heap if is_trained(value) and is_on_gpu(value) and id(value) not in stepped]


def move_away(tensor: Tensor) -> Step | None:
    """The latest copy that was made of it on another device."""
    origin = origin_of(tensor)
    return origin.move if origin and origin.move and origin.move.device != Device.of(tensor.device) else None


def host_values(tensor: Tensor) -> Tensor:
    """A tensor's values on the CPU, without a copy or a wait, which would count as the program's."""
    return host_alias(tensor.detach())


def fingerprint(tensor: Tensor) -> int:
    return 0 if tensor.is_meta else checksum(Elements.of(tensor).extent)


def is_twin(original: Tensor, other: Tensor) -> bool:
    """Whether two tensors on different devices have the same values."""
    if original.shape != other.shape or original.device == other.device:
        return False
    return original.is_meta or torch.equal(host_values(original).to(other.dtype), host_values(other))
