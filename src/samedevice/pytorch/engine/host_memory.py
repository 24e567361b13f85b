"""This machine's memory running out, which is a limit of ours unless the GPU would be full too."""

import functools
import re
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.utils._pytree import tree_leaves, tree_map

from samedevice.pytorch import gpu
from samedevice.pytorch.engine import core
from samedevice.pytorch.engine.operator_call import OperatorCall
from samedevice.pytorch.engine.stand_ins.invocation import overload
from samedevice.pytorch.engine.stand_ins.registry import as_operator
from samedevice.pytorch.sizes import format_size
from samedevice.runtime import limits


def install() -> None:
    core.on_host_exhausted(_host_exhausted)


def _host_exhausted(size: int) -> NoReturn:
    raise limits.cannot_simulate(
        f"an allocation of {format_size(size)}, for which this machine lacks the memory"
    )


def after_kernel_failure(call: OperatorCall, message: str) -> str | None:
    """If the CPU's kernel failed for want of memory, a stand-in that raises the right error."""
    refused = re.search(r"DefaultCPUAllocator: .*you tried to allocate (\d+) bytes", message)
    return as_operator(call.operator, _allocating(call.operator, int(refused[1]))) if refused else None


@functools.cache
def _allocating(operator: str, refused: int) -> Callable[..., NoReturn]:
    """A stand-in that books the operator's results on the GPU, and raises our limit if they fit.

    The CPU's kernel may have wanted the `refused` bytes for its own work, which says nothing of a GPU.
    """

    def without_data(value: Any) -> Any:
        if isinstance(value, torch.device):
            return torch.device("meta")
        return value.to("meta") if isinstance(value, torch.Tensor) else value

    def stand_in(*args: Any, **kwargs: Any) -> NoReturn:
        try:
            results = overload(operator)(*tree_map(without_data, args), **tree_map(without_data, kwargs))
        except RuntimeError:  # their sizes depend on the values
            results = ()
        size = sum(result.nbytes for result in tree_leaves(results) if isinstance(result, torch.Tensor))
        if not overload(operator)._schema.is_mutable:  # or its results were there already
            torch.empty(size, dtype=torch.uint8, device=str(gpu.current()))
        _host_exhausted(refused)

    return stand_in
