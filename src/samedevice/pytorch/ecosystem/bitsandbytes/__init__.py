"""bitsandbytes, whose native CUDA library is replaced by kernels that are made of torch's operators.

All of its Python runs as on a GPU machine. So its checks, its warnings and its allocations are its own, in
every release.
"""

import importlib
import logging
import sys
from types import ModuleType
from typing import Any

import torch

from samedevice.pytorch import engine_errors
from samedevice.runtime import patches
from samedevice.runtime.import_hooks import after_import

_LOADER = "bitsandbytes.cextension"
_CUDA_BACK_END = "bitsandbytes.backends.cuda.ops"
_REASON = "its CUDA library would call the driver"


def install() -> None:
    if _LOADER in sys.modules:
        _take_over_late()
    else:
        after_import("bitsandbytes.cuda_specs", _load_for_cpu)
        after_import(_LOADER, _take_over)


def _load_for_cpu(specs: ModuleType) -> None:
    """Have the loader choose the library for the CPU, without saying that it has no support for GPUs."""
    describe_cuda = specs.get_cuda_specs

    @patches.wrapping(specs, "get_cuda_specs", _REASON)
    def hide_cuda_from_loader() -> Any:
        found = describe_cuda()  # which starts CUDA, as it does on a GPU machine
        if found is None or sys._getframe(1).f_globals.get("__name__") != _LOADER:
            return found
        logging.getLogger(_LOADER).addFilter(_is_never_shown)
        return None


def _is_never_shown(_record: logging.LogRecord) -> bool:
    return False


def _take_over(loader: ModuleType) -> None:
    from samedevice.pytorch.ecosystem.bitsandbytes.library import VirtualLibrary

    logging.getLogger(_LOADER).removeFilter(_is_never_shown)
    if torch.cuda.device_count():
        patches.replace(loader, "lib", VirtualLibrary(loader.lib), _REASON)
        _refuse_stream_of_cpu()


def _refuse_stream_of_cpu() -> None:
    stream_of = torch._C._cuda_getCurrentRawStream

    @patches.wrapping(torch._C, "_cuda_getCurrentRawStream", "bitsandbytes asks for a CPU tensor's stream")
    def checked_stream_of(gpu: int | None) -> int:
        if gpu is None:
            raise engine_errors.refusal(RuntimeError("invalid argument to getCurrentStream"))
        return stream_of(gpu)


def _take_over_late() -> None:
    """For a program that imported it before we were turned on, when it found no GPU."""
    loader = sys.modules[_LOADER]
    _take_over(loader)
    patches.replace(sys.modules["bitsandbytes.functional"], "lib", loader.lib, _REASON)
    if torch.cuda.device_count() and "bitsandbytes._ops" in sys.modules:
        importlib.import_module(_CUDA_BACK_END)
