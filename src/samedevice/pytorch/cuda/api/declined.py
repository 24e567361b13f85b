"""The parts of `torch.cuda` that cannot be simulated. Using one is a limit, and says what was needed."""

import functools
import inspect
import sys
import types
from types import ModuleType
from typing import Any

import torch

from samedevice.pytorch.cuda.api import callers
from samedevice.pytorch.ecosystem import cuda_only
from samedevice.runtime import limits, patches
from samedevice.runtime.import_hooks import after_import

# What is needed, and the names under `torch` that need it.
DECLINED = {
    "the nodes of a CUDA graph": "cuda.export_dot cuda.export_graph_data",
    "CUDA graphs by this name; `torch.cuda.CUDAGraph` works": "accelerator.Graph",
    "custom CUDA memory pools and allocators": """
        cuda.MemPool cuda.MemPoolContext cuda.use_mem_pool cuda.CUDAPluggableAllocator
        cuda.change_current_allocator""",
    "snapshots of CUDA's allocator": "cuda.memory_snapshot cuda.memory._snapshot",
    "green contexts": "cuda.GreenContext",
    "handles of CUDA's libraries": """
        cuda.current_blas_handle cuda.current_solver_handle cuda.nccl.unique_id cuda.nccl.init_rank""",
    "the results of tuning kernels": """
        cuda.tunable.get_validators cuda.tunable.tune_gemm_in_file cuda.tunable.mgpu_tune_gemm_in_file""",
    "kernels compiled at run time": "cuda._compile_kernel _C._cuda_jiterator_compile_and_launch_kernel",
    "GPUDirect Storage": "cuda.gds.GdsFile cuda.gds.gds_register_buffer cuda.gds.gds_deregister_buffer",
}

_REASON = "it cannot be simulated"


def install() -> None:
    _decline_remaining_natives()
    for needed, paths in DECLINED.items():
        for path in paths.split():
            _decline(path, needed)
    if hasattr(torch.cuda.memory, "_use_uvm"):
        _decline("cuda.memory._use_uvm", "unified memory")
    if not getattr(torch.cuda, "_HAS_PYNVML", False):
        sensors = "a GPU's sensors without NVML's bindings; install nvidia-ml-py"
        patches.replace(torch.cuda, "_get_pynvml_handler", limits.declining(sensors), _REASON)
    after_import("torch.cuda._sanitizer", _decline_sanitizer)
    after_import("torch.utils.cpp_extension", _decline_cuda_extensions)


def _decline(path: str, needed: str) -> None:
    original = torch
    for name in path.split("."):
        owner = original
        if not patches.is_present(owner, name, _REASON):
            return
        original = getattr(owner, name)
    decline = limits.declining(f"{needed} (torch.{path})")
    if isinstance(original, type):  # libraries name these in annotations and `isinstance`
        patches.replace(original, "__new__", staticmethod(decline), _REASON)
        for method in filter(functools.partial(_needs_no_instance, original), dir(original)):
            patches.replace(original, method, staticmethod(decline), _REASON)
        return
    decline = functools.wraps(original)(decline)
    for module in {owner, sys.modules.get(original.__module__)}:  # it may be imported from either
        if getattr(module, name, None) is original:
            patches.replace(module, name, decline, _REASON)


def _needs_no_instance(kind: type, name: str) -> bool:
    """Whether a name is that of a public static or class method."""
    return not name.startswith("_") and isinstance(
        inspect.getattr_static(kind, name), staticmethod | classmethod
    )


def _decline_remaining_natives() -> None:
    """Decline the natives that we did not supply: a CUDA build's, and those that a CPU build would miss."""
    for name in sorted(callers.called_natives() - vars(torch._C).keys()):
        patches.supply(torch._C, name, limits.declining(f"torch._C.{name}"), "a CUDA build has it")
    for name, value in list(vars(torch._C).items()):
        if name.startswith(callers.PREFIXES) and isinstance(value, types.BuiltinFunctionType):
            patches.replace(torch._C, name, limits.declining(f"torch._C.{name}"), "it would call the driver")


def _decline_sanitizer(module: ModuleType) -> None:
    """It would hear of no stream's waits, and so report races in a correct program."""
    needed = "the CUDA stream sanitizer (torch.cuda._sanitizer)"
    if module.cuda_sanitizer.enabled:  # by its environment variable, as torch was imported
        module.cuda_sanitizer.dispatch.__exit__(None, None, None)
        patches.replace(module.cuda_sanitizer, "enabled", False, _REASON)
        limits.cannot_simulate(needed)  # recorded, and not raised: an import must not fail
    patches.replace(module.CUDASanitizer, "enable", limits.declining(needed), _REASON)


def _decline_cuda_extensions(module: ModuleType) -> None:
    build = module._jit_compile

    @patches.wrapping(module, "_jit_compile", "CUDA source cannot be simulated")
    def build_for_cpu_only(name: str, sources: Any, *args: Any, **kwargs: Any) -> Any:
        if any(map(module._is_cuda_file, [sources] if isinstance(sources, str) else sources)):
            raise limits.cannot_simulate(f"the CUDA extension {name}; {cuda_only.way_round(name)}")
        return build(name, sources, *args, **kwargs)
