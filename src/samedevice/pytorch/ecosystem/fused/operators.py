"""Making an operator of a Python function, for the virtual GPU to run as it runs torch's own.

Only the operator's results are booked as GPU memory, and what it reads makes the host wait for nothing.
torch.compile sees one node, as it does for the real kernel.
"""

from collections.abc import Callable
from typing import Any

import torch

from samedevice.pytorch.engine import core

_NAMESPACE = "samedevice_fused"
_library = torch.library.Library(_NAMESPACE, "DEF")


def define(schema: str, compute: Callable[..., Any], allocate: Callable[..., Any]) -> Any:
    """`compute` gets CPU tensors. `allocate` makes the same results, without their values."""
    name = schema.partition("(")[0]

    def compute_exactly(*arguments: Any) -> Any:
        with torch._C._DisableAutocast(), torch._C.DisableTorchFunction():
            return compute(*arguments)

    _library.define(schema)
    _library.impl(name, compute_exactly, "CPU")
    _library.impl(name, allocate, "Meta")
    core.route(_NAMESPACE, "CUDA", [name])
    return getattr(getattr(torch.ops, _NAMESPACE), name).default
