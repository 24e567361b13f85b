"""Triton's and fused kernels in a quick run. Large ones write placeholders; Triton's runs a few programs."""

from types import ModuleType

from torch import Tensor

from samedevice.pytorch.ecosystem.fused.placeholders import placeholders as of_fused_kernels
from samedevice.pytorch.quick import core, placeholders
from samedevice.runtime import patches
from samedevice.runtime.import_hooks import after_import

_MOST_PROGRAMS = 1024


def install() -> None:
    of_fused_kernels.most_computed = core.LARGE
    of_fused_kernels.leave_uncomputed = placeholders.leave_uncomputed
    after_import("samedevice.pytorch.ecosystem.triton.launch", _sample_large_launches)


def _is_large(tensors: list[Tensor], programs: int) -> bool:
    return programs > _MOST_PROGRAMS or any(map(placeholders.is_large, tensors))


def _sample_large_launches(launch: ModuleType) -> None:
    shortcut = launch.Shortcut(_is_large, placeholders.is_real, placeholders.mark_hollow)
    patches.replace(launch, "shortcut", shortcut, "a quick run computes no large results")
