"""Making a failed call again, with its arguments elsewhere.

A trial is made on copies, which lack some of the originals' traits, such as their place in autograd's graph.
So that a call passes on the CPU proves something only if it `fails_again` on copies that stay where they are.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_map

from samedevice.model.devices import CPU, Device
from samedevice.pytorch.tracking.failed_call import FailedCall
from samedevice.pytorch.tracking.operands import is_gpu_name
from samedevice.runtime import debug
from samedevice.runtime.objects import is_a


def call_with(call: FailedCall, change: Callable[[Any], Any], **overrides: Any) -> Any:
    """Make the call with `change` applied to each argument, also inside lists, tuples and dicts."""
    args, kwargs = tree_map(change, (call.args, call.kwargs))
    return call.function(*args, **kwargs | overrides)


def passes_on(device: Device, call: FailedCall, dtypes: Mapping[int, torch.dtype] | None = None) -> bool:
    """Whether the call works with all its arguments on one device. `dtypes` converts some, by their ids."""

    def copy(value: Any) -> Any:
        if is_a(value, torch.Tensor):
            return value.detach().to(str(device), (dtypes or {}).get(id(value)), copy=True)
        if is_a(value, torch._C.Generator):
            return torch.Generator(str(device))
        return torch.device(str(device)) if is_gpu_name(value) else value

    return call.is_repeatable and _error_of(call, copy, f"on {device.in_words}") is None


def passes_on_cpu(call: FailedCall) -> bool:
    """Whether a machine without a GPU accepts the call."""
    kernels = torch.backends.cuda
    if kernels.math_sdp_enabled() or kernels.flash_sdp_enabled():
        return passes_on(CPU, call)
    # The attention kernels that are left exist on GPUs alone, so the program cannot mean them for a CPU.
    kernels.enable_math_sdp(True)
    try:
        return passes_on(CPU, call)
    finally:
        kernels.enable_math_sdp(False)


def fails_again(call: FailedCall, error: BaseException) -> bool:
    """Whether copies of the arguments, on their own devices, meet the same error."""

    def copy(value: Any) -> Any:
        return value.detach().to(value.device, copy=True) if is_a(value, torch.Tensor) else value

    return call.is_repeatable and _error_of(call, copy, "on copies") == _summary(error)


def _error_of(call: FailedCall, copy: Callable[[Any], Any], how: str) -> str | None:
    try:
        with torch.random.fork_rng(devices=[]):
            call_with(call, copy)
    except Exception as error:
        debug.say("diagnosis", f"`{call.name}` fails {how} too: {error!r}")
        return _summary(error)
    return None


def _summary(error: BaseException) -> str:
    return str(error).partition("\n")[0]
