"""bitsandbytes' kernels in a quick run. Where they meet a large tensor, their results are placeholders."""

from collections.abc import Sequence
from types import ModuleType

from torch import Tensor

from samedevice.pytorch.quick import core, placeholders
from samedevice.runtime.import_hooks import after_import

# Elements. An adapter's weights are not large, but there are hundreds, and their steps are slow to compute.
_MOST_FROM_PLACEHOLDERS = 2**12


def install() -> None:
    after_import("bitsandbytes.cextension", _add_shortcut)


def _add_shortcut(_loader: ModuleType) -> None:
    from samedevice.pytorch.ecosystem.bitsandbytes import launches

    launches.shortcuts.append(_leave_uncomputed)


def _leave_uncomputed(read: Sequence[Tensor], written: Sequence[Tensor]) -> bool:
    """Integers count as large too, since here they stand for weights."""
    most_computed = core.LARGE if all(map(placeholders.is_real, read)) else _MOST_FROM_PLACEHOLDERS
    if all(tensor.numel() <= most_computed for tensor in (*read, *written)):
        return False
    for tensor in written:
        if tensor.numel() <= core.LARGE:
            tensor.zero_()  # only large memory starts as zeros
        placeholders.mark_hollow(tensor)
        if tensor.is_floating_point():
            tensor.abs_()  # the core gives a small tensor its values, and counts a large one as skipped
    return True
