"""Storages and the legacy tensor types, whose C++ goes straight to CUDA or is left out of CPU builds."""

import ctypes
import gc
from typing import Any

import torch

from samedevice.pytorch import releases
from samedevice.pytorch.engine import core
from samedevice.runtime import patches

_Base = torch._C.StorageBase


def _new(cls: type, *args: Any, **options: Any) -> Any:
    device = options.get("device")
    if device is None or torch.device(device).type != "cuda":
        return _Base.__new__(cls, *args, **options)
    content = args[0] if args else options.get("size", options.get("sequence", 0))
    make = torch.empty if isinstance(content, int) else torch.tensor
    return make(content, dtype=torch.uint8, device=device).untyped_storage()


def _resize(storage: Any, size: int) -> Any:
    if storage.device.type != "cuda" or not storage.resizable():
        return _Base.resize_(storage, size)
    core.resize_storage(storage._cdata, size)
    return storage


def _flags_of(kind: type) -> int:
    """How many one-byte flags lie before a legacy type's name."""
    return 2 if hasattr(kind, "is_xpu") else 1


def _allow_legacy_types() -> None:
    """Clear the `is_cuda` flag of `torch.cuda.FloatTensor` and its kin, for which a CPU build refuses them.

    The flag lies just before the type's name, in a struct that no header describes.
    """
    for kind in torch._tensor_classes:
        if kind.is_cuda:
            name = f"{kind.__module__}.{kind.__name__}".encode()
            # A type's `tp_name` follows its reference count, type and size, and points into that struct.
            address = ctypes.c_void_p.from_address(id(kind) + 3 * ctypes.sizeof(ctypes.c_void_p)).value or 0
            if 0 < address - id(kind) < type.__basicsize__ and ctypes.string_at(address) == name:
                ctypes.memset(address - _flags_of(kind), 0, _flags_of(kind))
    # Python code that asks is to get the old answer. A built-in type's attributes are read-only otherwise.
    (attributes,) = gc.get_referents(vars(type(torch.FloatTensor)))
    attributes["is_cuda"] = property(lambda kind: kind.__module__.startswith("torch.cuda"))
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(type(torch.FloatTensor)))
    patches.record_native("torch.tensortype.is_cuda", "a CPU build refuses the legacy types for CUDA")


def install() -> None:
    reason = "its C++ goes straight to CUDA's allocator"
    patches.replace(torch.UntypedStorage, "__new__", staticmethod(_new), reason)
    patches.replace(torch.UntypedStorage, "resize_", _resize, reason)
    if not releases.HAS_CUDA_LIBRARIES:
        _allow_legacy_types()
