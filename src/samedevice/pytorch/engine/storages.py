"""Storages, whose C++ goes straight to the GPU's allocator or is left out of builds without a GPU."""

from typing import Any

import torch

from samedevice.pytorch import gpu
from samedevice.pytorch.engine import core
from samedevice.runtime import patches

_Base = torch._C.StorageBase


def _new(cls: type, *args: Any, **options: Any) -> Any:
    device = options.get("device")
    if device is None or torch.device(device).type != gpu.current().type:
        return _Base.__new__(cls, *args, **options)
    content = args[0] if args else options.get("size", options.get("sequence", 0))
    make = torch.empty if isinstance(content, int) else torch.tensor
    return make(content, dtype=torch.uint8, device=device).untyped_storage()


def _resize(storage: Any, size: int) -> Any:
    if storage.device.type != gpu.current().type or not storage.resizable():
        return _Base.resize_(storage, size)
    core.resize_storage(storage._cdata, size)
    return storage


def install() -> None:
    reason = "its C++ goes straight to the GPU's allocator"
    patches.replace(torch.UntypedStorage, "__new__", staticmethod(_new), reason)
    patches.replace(torch.UntypedStorage, "resize_", _resize, reason)
