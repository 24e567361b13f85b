"""Operators about a tensor's memory rather than its values."""

from typing import Any

from torch import Tensor

from samedevice.pytorch.operators.registry import stands_in_for


@stands_in_for("set_")
def _set_empty(tensor: Tensor) -> Tensor:
    """`set_` is blind to devices, so this gets the GPU tensor itself."""
    return tensor.set_(tensor.new_empty(0).untyped_storage(), 0, (0,))


@stands_in_for("record_stream")
def _record_stream(*_: Any) -> None:
    """Memory is never reused early here, so there is nothing to prevent."""
