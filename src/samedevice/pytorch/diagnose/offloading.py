"""What Accelerate's hooks do with a module. A weight that is offloaded is `meta`, except during its call."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from samedevice.model.devices import Device
from samedevice.pytorch import gpu
from samedevice.pytorch.tracking import operands
from samedevice.runtime.objects import attributes_of, is_a


class OffloadedWeight(NamedTuple):
    placeholder: Any
    name: str  # within the module that has the hook
    hook: Any

    def load(self) -> Any:
        """Its values, on the GPU."""
        return self.hook.weights_map[self.name].to(self.hook.execution_device)


def _hooks_with_gpus(module: Any) -> Iterator[tuple[Any, Device]]:
    outer = vars(module).get("_hf_hook") if is_a(module, torch.nn.Module) else None
    for hook in attributes_of(outer).get("hooks", [outer]):
        device = attributes_of(hook).get("execution_device")
        if type(device) is int or operands.is_gpu_name(device):
            yield hook, gpu.numbered(device) if type(device) is int else Device.of(device).numbered()


def devices_of(module: Any) -> list[Device]:
    """The GPU on which the module's own hook runs it, if it has one."""
    return [device for _, device in _hooks_with_gpus(module)]


def weights_of(module: Any) -> Iterator[OffloadedWeight]:
    """Those that the module's own hook would bring to a GPU."""
    for hook, _ in _hooks_with_gpus(module):
        options = attributes_of(hook)
        for weight in operands.of_module(module) if options.get("offload") else ():
            if weight.value.is_meta and (options.get("place_submodules") or "." not in weight.name):
                yield OffloadedWeight(weight.value, weight.name, hook)
