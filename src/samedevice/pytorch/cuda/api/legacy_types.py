"""The legacy tensor types, such as `torch.cuda.FloatTensor`, which a CPU build refuses."""

import ctypes
import gc

import torch

from samedevice.pytorch import releases
from samedevice.runtime import patches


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
    if not releases.HAS_CUDA_LIBRARIES:
        _allow_legacy_types()
