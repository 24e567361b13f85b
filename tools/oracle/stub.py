"""What `stub.c` tells of the calls that it has seen. In any other process, it has seen nothing."""

import ctypes
from typing import NamedTuple

import torch

_process = ctypes.CDLL(None)
_is_oracle = False


class Telemetry(NamedTuple):
    read_garbage: bool  # the host read memory that a kernel should have computed
    saw_foreign_memory: bool  # a kernel was given a watched tensor of another device
    called_library: bool  # cuBLAS, cuDNN or the like was asked to compute, and agreed blindly


def connect() -> bool:
    """Start to listen, if the stub is loaded."""
    global _is_oracle
    _is_oracle = hasattr(_process, "cudastub_watch")
    return _is_oracle


def is_oracle() -> bool:
    return _is_oracle


def reset() -> None:
    if _is_oracle:
        _process.cudastub_reset()


def watch(tensor: torch.Tensor) -> None:
    if _is_oracle and tensor.layout == torch.strided and not tensor.is_nested:
        storage = tensor.untyped_storage()
        _process.cudastub_watch(ctypes.c_size_t(storage.data_ptr()), ctypes.c_size_t(storage.nbytes()))


def telemetry() -> Telemetry:
    garbage, foreign, copied, library = (
        ctypes.c_int.in_dll(_process, f"cudastub_{name}").value
        for name in ("garbage", "foreign", "copied", "library")
    )
    # If the kernel got a copy, the pointer is a leftover in an unused field.
    return Telemetry(bool(garbage), bool(foreign & ~copied), bool(library))
