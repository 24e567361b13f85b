"""Patching Triton when it is imported. Dynamo imports it too, so all else waits for the first kernel."""

import functools
import sys
from types import ModuleType
from typing import Any

import torch

from samedevice.model.cards import Card
from samedevice.pytorch.ecosystem.triton import releases
from samedevice.runtime import limits, patches
from samedevice.runtime.import_hooks import after_import

_NO_DRIVER = "it would call the driver"
_REGISTERS_PER_BLOCK = 2**16
_WARP = 32


def install(card: Card) -> None:
    after_import("triton", functools.partial(_patch, card))


def _patch(card: Card, triton: ModuleType) -> None:
    if "triton.runtime.jit" not in sys.modules:  # another package of that name
        return
    if not releases.is_supported(triton):
        _decline_kernels(triton)
        return
    _supply_driver(sys.modules["triton.backends.nvidia.driver"], card)
    for name in ("triton", "triton.compiler", "triton.compiler.compiler"):
        patches.replace(sys.modules[name], "compile", _compile, "it would generate GPU code")
    _keep_signedness(triton.language.dtype)
    _tune_without_timing(triton.runtime.Autotuner)


def _compile(src: Any, target: Any = None, options: Any = None, **_more: Any) -> Any:
    from samedevice.pytorch.ecosystem.triton import compiled

    return compiled.Kernel(src, target, options)


def _decline_kernels(triton: ModuleType) -> None:
    decline = limits.declining(
        f"the kernels of Triton {triton.__version__}; install Triton {releases.OLDEST}"
    )
    patches.replace(triton.runtime.jit.KernelInterface, "__getitem__", lambda *_: decline, _NO_DRIVER)
    after_import(
        "torch.utils._triton",
        lambda module: patches.replace(
            module, "has_triton", lambda: False, "torch would use Triton's kernels"
        ),
    )


def _supply_driver(module: ModuleType, card: Card) -> None:
    def describe(utilities: Any) -> None:
        utilities.get_device_properties = lambda _gpu: {
            "max_shared_mem": card.shared_memory_per_block,
            "max_num_regs": _REGISTERS_PER_BLOCK,
            "multiprocessor_count": card.multiprocessors,
            "warpSize": _WARP,
            "sm_clock_rate": card.clock_khz,
            "mem_clock_rate": card.memory_clock_khz,
            "mem_bus_width": card.memory_bus_bits,
        }

    patches.replace(module.CudaUtils, "__init__", describe, _NO_DRIVER)
    patches.replace(module.CudaDriver, "is_active", staticmethod(torch.cuda.is_available), _NO_DRIVER)
    patches.replace(
        module.CudaDriver,
        "get_empty_cache_for_benchmark",
        lambda _driver: torch.empty(1, dtype=torch.int, device="cuda"),
        "a benchmark would clear 256 MiB before each run",
    )


def _keep_signedness(dtype_class: Any) -> None:
    """Triton's types for a builder have no sign, and NumPy's arithmetic goes by it."""
    to_ir = dtype_class.to_ir

    @patches.wrapping(dtype_class, "to_ir", "the interpreter needs to know unsigned types")
    def to_interpreted(dtype: Any, builder: Any) -> Any:
        return dtype if hasattr(builder, "keeps_signedness") else to_ir(dtype, builder)


def _tune_without_timing(tuner: Any) -> None:
    """Run each configuration once, since each may fail, and choose the one that is least work here."""

    def count_work(kernel_call: Any, quantiles: Any) -> list[int]:
        from samedevice.pytorch.ecosystem.triton import walker

        before = walker.calls_made()
        kernel_call()
        torch.cuda.synchronize()  # as timing does, which a graph's capture forbids
        return [walker.calls_made() - before] * len(quantiles)

    def tune_anew(_tuner: Any, _key: Any, _configs: Any, benchmark: Any) -> bool:
        benchmark()
        return False

    prune = tuner.prune_configs

    @patches.wrapping(tuner, "prune_configs", "most configurations differ only in speed")
    def prune_those_alike(self: Any, kwargs: Any) -> list[Any]:
        """Of those that give the kernel the same constants, the one with fewest warps fits if any does."""
        distinct: list[Any] = []
        for config in sorted(prune(self, kwargs), key=lambda config: config.num_warps):
            if not any(config.kwargs == other.kwargs for other in distinct):
                distinct.append(config)
        return distinct

    patches.replace(
        tuner, "do_bench", property(lambda _: count_work, lambda *_: None), "timings mean nothing here"
    )
    patches.replace(tuner, "check_disk_cache", tune_anew, "a real GPU would later trust what we had stored")
