"""Triton, whose kernels cannot be simulated."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from samedevice.runtime import limits, patches
from samedevice.runtime.import_hooks import after_import


def install() -> None:
    after_import("torch.utils._triton", _hide_from_torch)
    after_import("triton.runtime.jit", _decline_kernels)


def _hide_from_torch(module: ModuleType) -> None:
    patches.replace(module, "has_triton", lambda: False, "torch would choose its own Triton kernels")


def _decline_kernels(module: ModuleType) -> None:
    patches.replace(module.KernelInterface, "__getitem__", _launcher, "a launch would call the driver")


def _launcher(kernel: Any, _grid: object) -> Callable[..., NoReturn]:
    """What `kernel[grid]` gives."""
    while hasattr(kernel, "fn"):  # autotuners and heuristics wrap the kernel
        kernel = kernel.fn
    return limits.declining(f"the Triton kernel {kernel.__name__}")
