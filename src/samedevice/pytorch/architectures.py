"""The cards for which a build of torch has kernels."""

import re
from dataclasses import dataclass

import torch

from samedevice.model import cards
from samedevice.pytorch import gpu, releases

NO_KERNEL_IMAGE = "no kernel image is available for execution on the device"

_CODE = re.compile(r"(?P<kind>sm|compute)_(?P<major>\d+)(?P<minor>\d)(?P<exact>a)?")


@dataclass
class _Build:
    # As in `sm_80 sm_86 compute_90`. A CPU build has none, and says nothing of the build that a GPU will get.
    architectures: str | None
    is_heeded: bool = True


_build = _Build(getattr(torch._C, "_cuda_getArchFlags", lambda: None)())


def suit(architectures: str, capability: tuple[int, int]) -> bool:
    """Machine code serves the later cards of its generation, and PTX serves all later ones."""
    for code in _CODE.finditer(architectures):
        built_for = int(code["major"]), int(code["minor"])
        may_be_later = not code["exact"] and (code["kind"] == "compute" or built_for[0] == capability[0])
        if capability == built_for or (may_be_later and capability > built_for):
            return True
    return False


def of_build() -> str | None:
    """Those that the card's description gives, or else the installed build's."""
    return gpu.card().architectures or _build.architectures


def listed() -> str:
    """What torch is to say of itself. It covers the card, unless both that and the build are known."""
    architectures = of_build() or releases.DEFAULT_WHEEL.architectures
    if _is_checked() or suit(architectures, gpu.capability()):
        return architectures
    return architectures + " sm_{}{}".format(*gpu.capability())


def _is_checked() -> bool:
    return bool(of_build()) and gpu.card().label != cards.DEFAULT_LABEL


def has_kernels() -> bool:
    """Whether the build can launch its kernels on the run's card."""
    return not _build.is_heeded or suit(listed(), gpu.capability())


def overlook() -> None:
    """Go on as if the build had kernels for the card."""
    _build.is_heeded = False
