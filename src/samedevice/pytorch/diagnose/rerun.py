"""Making a failed call again, with its arguments elsewhere."""

from collections.abc import Callable
from typing import Any

import torch

from samedevice.pytorch.tracking.failed_call import Call
from samedevice.pytorch.tracking.operands import is_a


def map_values(change: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `change` applied to everything in its lists, tuples and dicts."""
    if type(value) is dict:
        return {key: map_values(change, item) for key, item in value.items()}
    if type(value) in (list, tuple) or type(value).__module__ == "torch.return_types":
        return type(value)([map_values(change, item) for item in value])
    return change(value)


def call_with(call: Call, change: Callable[[Any], Any], **overrides: Any) -> Any:
    return call.function(*map_values(change, call.args), **map_values(change, call.kwargs) | overrides)


def passes_on_cpu(call: Call) -> bool:
    """Whether a machine without a GPU accepts the call. It is made on copies, and leaves no trace."""

    def copy_to_cpu(value: Any) -> Any:
        if is_a(value, torch.Tensor):
            return value.detach().to("cpu", copy=True)
        if is_a(value, torch._C.Generator):
            return torch.Generator("cpu")
        return torch.device("cpu") if is_gpu_name(value) else value

    if not call.is_repeatable:
        return False
    random_state = torch.get_rng_state()
    try:
        call_with(call, copy_to_cpu)
    except Exception:
        return False
    finally:
        torch.set_rng_state(random_state)
    return True


def is_gpu_name(value: Any) -> bool:
    return type(value) in (str, torch.device) and str(value).partition(":")[0] == "cuda"
