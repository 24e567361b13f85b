"""Operators about a tensor's memory rather than its values."""

from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch import releases
from samedevice.pytorch.engine import core
from samedevice.pytorch.engine.stand_ins.registry import ANY_GPU, stands_in_for


@stands_in_for("set_", keys=ANY_GPU)
def _set_empty(tensor: Tensor) -> Tensor:
    """`set_` is blind to devices, so this gets the GPU tensor itself."""
    return tensor.set_(tensor.new_empty(0).untyped_storage(), 0, (0,))


@stands_in_for("_lazy_clone", keys=ANY_GPU)
def _clone_at_once(tensor: Tensor) -> Tensor:
    storage = tensor.untyped_storage().clone()
    return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


@stands_in_for("record_stream", keys=ANY_GPU)
def _record_stream(*_: Any) -> None:
    """Memory is never reused early here, so there is nothing to prevent."""


if not releases.PINNING_USES_HOOKS:

    @stands_in_for("is_pinned", keys=ANY_GPU)
    def _is_pinned(tensor: Tensor, _device: Any = None) -> bool:
        return core.is_pinned(tensor.untyped_storage().data_ptr())

    @stands_in_for("_pin_memory", keys=ANY_GPU)
    def _pin(tensor: Tensor, _device: Any = None) -> Tensor:
        pinned = torch.empty_strided(
            tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu", pin_memory=True
        )
        return pinned.copy_(tensor)
