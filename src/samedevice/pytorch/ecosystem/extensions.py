"""Compiled CUDA extensions that load. One that is handed a GPU tensor is a limit.

Few of them check a launch, so without a driver they would return with their results unwritten.
"""

import functools
import mmap
import os
import struct
import types
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader
from typing import Any

import torch

from samedevice.model import ownership
from samedevice.runtime import debug, limits, patches

_REASON = "a CUDA extension would launch its kernels on memory that is no GPU's"
_ELF_64 = b"\x7fELF\x02\x01"
_KERNEL_SECTIONS = (b".nv_fatbin\0", b"__nv_relfatbin\0")  # where nvcc puts a file's kernels
_TORCH_FOLDER = os.path.join(os.path.dirname(torch.__file__), "")


def install() -> None:
    patches.call_after(ExtensionFileLoader, "exec_module", _guard_if_cuda, _REASON)


def _guard_if_cuda(_result: None, loader: ExtensionFileLoader, module: types.ModuleType) -> None:
    if (
        not loader.path.startswith(_TORCH_FOLDER)
        and not ownership.is_ours(loader.path)
        and _has_kernels(loader.path)
    ):
        _guard(module, loader.name)


def _has_kernels(path: str) -> bool:
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
            if image[: len(_ELF_64)] != _ELF_64:
                return False
            (headers,) = struct.unpack_from("<Q", image, 0x28)
            header_size, _count, of_names = struct.unpack_from("<HHH", image, 0x3A)
            start, size = struct.unpack_from("<QQ", image, headers + of_names * header_size + 0x18)
            return any(section in image[start : start + size] for section in _KERNEL_SECTIONS)
    except (OSError, ValueError, struct.error) as error:
        debug.show_error(f"read the sections of {path}", error)
        return False


def _guard(module: types.ModuleType, path: str) -> None:
    for name, value in list(vars(module).items()):
        if isinstance(value, types.BuiltinFunctionType):
            patches.replace(module, name, _declining_gpu_tensors(value, f"{path}.{name}"), _REASON)
        elif isinstance(value, types.ModuleType) and value.__name__ == f"{module.__name__}.{name}":
            _guard(value, f"{path}.{name}")


def _declining_gpu_tensors(function: Callable[..., Any], path: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def call_unless_on_gpu(*args: Any, **kwargs: Any) -> Any:
        if _has_gpu_tensor([*args, *kwargs.values()]):
            from samedevice.pytorch.ecosystem import cuda_only

            way_round = cuda_only.way_round(path.partition(".")[0])
            raise limits.cannot_simulate(f"{path}, a function of a compiled CUDA extension; {way_round}")
        return function(*args, **kwargs)

    return call_unless_on_gpu


def _has_gpu_tensor(value: Any) -> bool:
    if type(value) in (list, tuple):
        return any(map(_has_gpu_tensor, value))
    return isinstance(value, torch.Tensor) and value.is_cuda
