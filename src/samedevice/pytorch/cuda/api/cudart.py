"""`torch.cuda.cudart()`: the few functions of CUDA's runtime that torch hands to Python."""

import types

import torch

from samedevice.pytorch.cuda.api import memory
from samedevice.pytorch.engine import core
from samedevice.runtime import patches

_SUCCESS = 0


class _Status(int):
    success = _SUCCESS


def _register(address: int, size: int, _flags: int) -> int:
    core.pin(address, size)
    return _SUCCESS


def _unregister(address: int) -> int:
    core.unpin(address)
    return _SUCCESS


def install() -> None:
    runtime = types.SimpleNamespace(
        cudaError=_Status,
        cudaGetErrorString=lambda status: "unknown error" if status else "no error",
        cudaProfilerStart=lambda: _SUCCESS,
        cudaProfilerStop=lambda: _SUCCESS,
        cudaHostRegister=_register,
        cudaHostUnregister=_unregister,
        cudaMemGetInfo=memory.free_and_total,
    )
    reason = "CUDA's runtime would call the driver"
    patches.supply(torch._C, "_cudart", runtime, reason)
    patches.replace(torch.cuda, "_cudart", runtime, reason)
