"""The parts of `torch.cuda` that cannot be simulated. Using one is a limit, and says what was needed."""

import functools
import types
from types import ModuleType
from typing import Any

import torch

from samedevice.runtime import limits, patches
from samedevice.runtime.import_hooks import after_import

# What is needed, and the names under `torch` that need it.
DECLINED = {
    "CUDA graphs": """
        cuda.CUDAGraph cuda.graph cuda.graph_pool_handle cuda.export_dot cuda.export_graph_data
        accelerator.Graph""",
    "custom CUDA memory pools and allocators": """
        cuda.MemPool cuda.MemPoolContext cuda.use_mem_pool cuda.CUDAPluggableAllocator
        cuda.change_current_allocator""",
    "snapshots of CUDA's allocator": "cuda.memory_snapshot cuda.memory.memory_snapshot cuda.memory._snapshot",
    "green contexts": "cuda.GreenContext",
    "handles of CUDA's libraries": "cuda.current_blas_handle cuda.current_solver_handle",
    "a GPU's sensors": """
        cuda.utilization cuda.memory_usage cuda.temperature cuda.power_draw cuda.clock_rate
        cuda.list_gpu_processes""",
    "kernels compiled at run time": "cuda._compile_kernel _C._cuda_jiterator_compile_and_launch_kernel",
    "GPUDirect Storage": "cuda.gds.GdsFile cuda.gds.gds_register_buffer cuda.gds.gds_deregister_buffer",
}

_REASON = "it cannot be simulated"


def install() -> None:
    for needed, paths in DECLINED.items():
        for path in paths.split():
            _decline(path, needed)
    _decline_remaining_natives()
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
    else:
        patches.replace(owner, name, functools.wraps(original)(decline), _REASON)


def _decline_remaining_natives() -> None:
    """Decline whatever a CUDA build has and we did not supply."""
    for name, value in list(vars(torch._C).items()):
        if name.startswith(("_cuda_", "_nccl_")) and isinstance(value, types.BuiltinFunctionType):
            patches.replace(torch._C, name, limits.declining(f"torch._C.{name}"), "it would call the driver")


def _decline_cuda_extensions(module: ModuleType) -> None:
    build = module._jit_compile

    @patches.wrapping(module, "_jit_compile", "CUDA source cannot be simulated")
    def build_for_cpu_only(name: str, sources: Any, *args: Any, **kwargs: Any) -> Any:
        if any(map(module._is_cuda_file, [sources] if isinstance(sources, str) else sources)):
            raise limits.cannot_simulate(f"the CUDA extension {name}")
        return build(name, sources, *args, **kwargs)
