"""Making a failed call with some of its tensors on another device.

The moves are differentiable, so gradients still reach the strays.
"""

import re
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils._pytree import tree_map, tree_map_only

from samedevice.model.devices import CPU, Device
from samedevice.pytorch import python_operators
from samedevice.pytorch.diagnose import replay, strays
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.failed_call import FailedCall
from samedevice.pytorch.tracking.operands import Operand
from samedevice.pytorch.tracking.watched_calls import IN_PLACE
from samedevice.runtime.objects import is_a

# Functions that write to arguments, such as running statistics, although their names do not say so.
_WRITES_UNANNOUNCED = re.compile(rf"batch_norm|instance_norm|fake_quant|{python_operators.TRITON_KERNEL}")


def gather(stray_device: Device, wanted: Device, call: FailedCall) -> Any:
    """Make the call with the strays where they are wanted, or with all beside the tensor that it writes."""
    placed = strays.at_odds(operands.of_call(call), call)
    target = call.kwargs.get("out")
    # An index's result stays beside the table, as it would with indices that were there.
    if target is None and call.args and (IN_PLACE.search(call.name) or call.name == "__getitem__"):
        target = call.args[0]
    if target is not None and is_a(target, torch.Tensor):
        home = Device.of(target.device)
        return call_with_copies(call, [operand for operand in placed if operand.device != home], home)
    return call_with_copies(call, [operand for operand in placed if operand.device == stray_device], wanted)


def run_on(device: Device, call: FailedCall) -> Any:
    """Compute on `device`, and give the result where the program would have had it."""
    tensors = [operand for operand in operands.of_call(call) if operand.is_tensor]
    home = call.kwargs.get("device") or str(next((tensor.device for tensor in tensors if tensor.on_gpu), CPU))
    overrides = {"device": str(device)} if "device" in call.kwargs or not tensors else {}
    result = call_with_copies(call, tensors, device, **overrides)
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(home), result)


def call_with_copies(call: FailedCall, moved: Iterable[Operand], device: Device, /, **overrides: Any) -> Any:
    """Make the call with copies of `moved` on `device`. What it writes to a copy goes to the original."""
    originals = {id(operand.value): operand.value for operand in moved if operand.is_tensor}
    copies = {key: tensor.to(str(device)) for key, tensor in originals.items()}
    result = replay.call_with(call, lambda value: copies.get(id(value), value), **overrides)
    in_place, writes_unannounced = IN_PLACE.search(call.name), _WRITES_UNANNOUNCED.search(call.name)
    if in_place or writes_unannounced or "out" in call.kwargs:
        targets = [] if writes_unannounced else operands.within(call.kwargs.get("out", call.args[:1]))
        target_ids = {id(target.value) for target in targets}
        for key, copy in copies.items():
            _write_back(originals[key], copy, was_target=key in target_ids)
    if not in_place:
        return result
    original_of = {id(copy): originals[key] for key, copy in copies.items()}
    return tree_map(lambda value: original_of.get(id(value), value), result)


def _write_back(original: Any, copy: Any, was_target: bool) -> None:
    if copy is original:
        return
    if was_target:
        (original if original.shape == copy.shape else original.resize_(copy.shape)).copy_(copy)
    elif not torch.equal(original.detach(), values := copy.detach().to(original.device)):
        original.data.copy_(values)  # such kernels write behind autograd's back too
