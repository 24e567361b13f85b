"""That there is a Mac's GPU, and which."""

import functools
import platform
import types
from typing import Any

import torch

from samedevice.pytorch import gpu, releases
from samedevice.pytorch.engine import core
from samedevice.pytorch.engine.natives import nothing, supply
from samedevice.runtime import limits, patches
from samedevice.runtime.import_hooks import after_import

MACOS = (15, 5)

_REASON = "the GPU is virtual, and this build of torch has no MPS"
# Besides torch, they ask whether the processor is Apple's.
_LIGHTNING_MODULES = ("lightning.fabric.accelerators.mps", "lightning_fabric.accelerators.mps")


def count_visible_gpus() -> int:
    return 1


def is_macos_or_newer(major: int, minor: int) -> bool:
    return (major, minor) <= MACOS


def generator_gpu(args: tuple[Any, ...], options: dict[str, Any] | None) -> int | None:
    """The GPU that `torch.Generator(*args, **options)` asks for, if any."""
    device = torch.device(args[0] if args else (options or {}).get("device", "cpu"))
    return 0 if device.type == "mps" else None


def install() -> None:
    patches.replace(torch._C, "_has_mps", True, _REASON)
    supply(
        _REASON,
        _mps_is_available=lambda: True,
        _mps_is_in_bad_fork=lambda: False,
        _mps_is_on_macos_or_newer=is_macos_or_newer,
        _mps_get_name=lambda: gpu.card().name,
        _mps_get_core_count=lambda: gpu.card().multiprocessors,
        _mps_get_default_generator=functools.partial(core.default_generator, 0),
        _mps_profilerStartTrace=nothing,
        _mps_profilerStopTrace=nothing,
        _mps_isCaptureEnabled=lambda: False,
        _mps_isCapturing=lambda: False,
    )
    metal = limits.declining("kernels that are written in Metal, and captures of them")
    names = ("compileShader", "loadMetalllib", "loadMetallibFromPath", "startCapture", "host_alias_storage")
    supply(_REASON, _mps_stopCapture=nothing, **{f"_mps_{name}": metal for name in names})
    torch.backends.mps.is_available.cache_clear()  # the program may have asked before we were turned on
    if not releases.GENERATORS_USE_HOOKS:
        core.take_over_generator_constructor()
        patches.record_native("torch.Generator.__new__", "this release makes generators without the hooks")
    for name in _LIGHTNING_MODULES:
        after_import(name, _show_apples_processor)


def _show_apples_processor(module: types.ModuleType) -> None:
    """Only to this module. Others choose their native libraries by the processor."""
    on_mac = types.SimpleNamespace(**vars(platform) | {"processor": lambda: "arm"})
    patches.replace_if_present(module, "platform", on_mac, "Lightning offers MPS only on Apple's processors")
