"""The weights that Accelerate has offloaded. Each is a `meta` tensor, except while its module is called."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from samedevice.pytorch.tracking import operands
from samedevice.runtime.objects import attributes_of, is_a


class OffloadedWeight(NamedTuple):
    placeholder: Any
    name: str  # within the module that has the hook
    hook: Any

    def load(self) -> Any:
        """Its values, on the GPU."""
        return self.hook.weights_map[self.name].to(self.hook.execution_device)


def weights_of(module: Any) -> Iterator[OffloadedWeight]:
    """Those that the module's own hook would bring to a GPU."""
    outer = vars(module).get("_hf_hook") if is_a(module, torch.nn.Module) else None
    for hook in attributes_of(outer).get("hooks", [outer]):
        options = attributes_of(hook)
        device = options.get("execution_device")
        if options.get("offload") and (type(device) is int or operands.is_gpu_name(device)):
            for weight in operands.of_module(module):
                if weight.value.is_meta and (options.get("place_submodules") or "." not in weight.name):
                    yield OffloadedWeight(weight.value, weight.name, hook)
