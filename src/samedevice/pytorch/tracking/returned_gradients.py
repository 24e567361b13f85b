"""The gradients that a custom `Function`'s backward returns on the CPU, for inputs that were on a GPU.

Autograd refuses such a gradient once `backward` has returned, and drops it. So it is kept here for diagnosis.
"""

import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from samedevice.model.devices import Device
from samedevice.pytorch.tracking.operands import Operand
from samedevice.runtime import internal_errors, patches
from samedevice.runtime.objects import is_a

# Takes the node, a gradient's position, the gradient and its GPU. Answers whether to move it there.
Handler = Callable[[Any, int, Operand, Any, FrameType], bool]

_latest: dict[int, Operand] = {}  # one at most, by its node's sequence number


def watch(handler: Handler | None) -> None:
    owner = torch.autograd.function.BackwardCFunction
    apply = owner.apply

    @patches.wrapping(owner, "apply", "autograd's error does not say which tensor it has refused")
    def apply_examined(node: Any, *incoming: Any) -> Any:
        try:
            returned = apply(node, *incoming)
        except BaseException as error:
            patches.hide_own_frame(error)
            raise
        gradients = list(returned) if type(returned) is tuple else [returned]
        with internal_errors.contained("examine a gradient"), torch._C.DisableTorchFunction():
            for position, gpu in _misplaced(node, gradients):
                stray = Operand("gradient", gradients[position])
                _latest.clear()
                if handler and handler(node, position, stray, gpu, sys._getframe()):
                    gradients[position] = stray.value.to(gpu)
                    returned = tuple(gradients)
                else:
                    _latest[node._sequence_nr()] = stray
                    break
        return returned


def _misplaced(node: Any, gradients: list[Any]) -> Iterator[tuple[int, Any]]:
    """The position of each such gradient, and its input's GPU. Autograd itself moves a scalar."""
    on_cpu = [is_a(value, torch.Tensor) and value.is_cpu and value.dim() > 0 for value in gradients]
    if not any(on_cpu) or torch._C._current_autograd_node() is not node:
        return
    positions = [position for position, is_needed in enumerate(node.needs_input_grad) if is_needed]
    receivers = [edge for edge in node.next_functions if edge[0] is not None]
    for position, (receiver, slot) in zip(positions, receivers, strict=False):
        device = _device_of_input(receiver, slot)
        if position < len(on_cpu) and on_cpu[position] and device is not None and Device.of(device).is_gpu:
            yield position, device


def _device_of_input(node: Any, slot: int) -> Any:
    """Old releases tell only that of a leaf, and give None for any other."""
    if hasattr(node, "variable"):
        return node.variable.device
    inputs = getattr(node, "_input_metadata", ())
    return getattr(inputs[slot], "device", None) if slot < len(inputs) else None


def left_on_cpu_by(node: Any) -> Operand | None:
    return _latest.get(node._sequence_nr())
