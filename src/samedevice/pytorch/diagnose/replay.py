"""Making a failed call again, with its arguments elsewhere."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map

from samedevice.pytorch.tracking.failed_call import FailedCall
from samedevice.pytorch.tracking.operands import is_gpu_name
from samedevice.runtime import debug
from samedevice.runtime.objects import is_a


def call_with(call: FailedCall, change: Callable[[Any], Any], **overrides: Any) -> Any:
    """Make the call with `change` applied to each argument, also inside lists, tuples and dicts."""
    args, kwargs = tree_map(change, (call.args, call.kwargs))
    return call.function(*args, **kwargs | overrides)


def passes_on_cpu(call: FailedCall) -> bool:
    """Whether a machine without a GPU accepts the call. It is made on copies, and leaves no trace."""
    if not call.is_repeatable:
        return False
    random_state = torch.get_rng_state()
    try:
        call_with(call, _copy_to_cpu)
    except Exception as error:
        debug.say("diagnosis", f"`{call.name}` fails on the CPU too, so it is no finding: {error!r}")
        return False
    finally:
        torch.set_rng_state(random_state)
    return True


def _copy_to_cpu(value: Any) -> Any:
    if is_a(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if is_a(value, torch._C.Generator):
        return torch.Generator("cpu")
    return torch.device("cpu") if is_gpu_name(value) else value
