"""`torch.cuda.cudart()`: the few functions of CUDA's runtime that torch hands to Python."""

import ctypes
import types

import torch

from samedevice.pytorch.cuda.api import memory
from samedevice.pytorch.engine import core
from samedevice.runtime import patches


class _Status(int):
    """`cudaError`, of whose values torch names only one."""

    success: "_Status"

    @property
    def value(self) -> int:
        return int(self)

    @property
    def name(self) -> str:
        return "???" if self else "success"

    def __repr__(self) -> str:
        return f"<cudaError.{self.name}: {self.value}>"


_MEANINGS = {
    0: "no error",
    1: "invalid argument",
    2: "out of memory",
    3: "initialization error",
    100: "no CUDA-capable device is detected",
    101: "invalid device ordinal",
}
_SUCCESS = _Status.success = _Status(0)


def _register(address: int, size: int, _flags: int) -> int:
    core.pin(address, size)
    return _SUCCESS


def _unregister(address: int) -> int:
    core.unpin(address)
    return _SUCCESS


def _create_stream(address: int) -> int:
    """Write a new stream's handle at `address`, for `torch.cuda.ExternalStream`."""
    ctypes.c_void_p.from_address(address).value = core.new_stream()
    return _SUCCESS


def install() -> None:
    runtime = types.SimpleNamespace(
        cudaError=_Status,
        cudaGetErrorString=lambda status: _MEANINGS.get(status, "unknown error"),
        cudaProfilerStart=lambda: _SUCCESS,
        cudaProfilerStop=lambda: _SUCCESS,
        cudaHostRegister=_register,
        cudaHostUnregister=_unregister,
        cudaStreamCreate=_create_stream,
        cudaStreamDestroy=lambda _handle: _SUCCESS,
        cudaMemGetInfo=memory.free_and_total,
    )
    reason = "CUDA's runtime would call the driver"
    patches.supply(torch._C, "_cudart", runtime, reason)
    patches.replace(torch.cuda, "_cudart", runtime, reason)
