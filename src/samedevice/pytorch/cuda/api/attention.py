"""`torch.backends.cuda.can_use_flash_attention` and its like."""

from collections.abc import Callable
from typing import Any

from samedevice.pytorch.cuda.rules import attention
from samedevice.pytorch.engine.natives import supply
from samedevice.runtime import patches
from samedevice.runtime.import_hooks import after_import


def _asking(takes: Callable[[attention.Request], bool]) -> Callable[[Any, bool], bool]:
    return lambda params, _debug: takes(attention.Request.of(params))


def _materialize_causal_masks(module: Any) -> None:
    reason = "`causal_lower_right` would call the efficient kernel by a private name"
    patches.replace(module, "can_use_efficient_attention", lambda *_: False, reason)


def install() -> None:
    supply(
        "our rules decide which kernels could run",
        _is_flash_attention_available=lambda: True,
        _can_use_mem_efficient_attention=_asking(attention.can_use_efficient),
        _can_use_cudnn_attention=_asking(attention.can_use_cudnn),
        _can_use_flash_attention=_asking(attention.can_use_flash),
    )
    after_import("torch.nn.attention.bias", _materialize_causal_masks)
