"""Making a failed call as another card would have taken it."""

from typing import Any

import torch

from samedevice.model.cards import Card
from samedevice.pytorch import architectures, gpu
from samedevice.pytorch.diagnose import replay
from samedevice.pytorch.tracking.failed_call import FailedCall
from samedevice.runtime.objects import is_a

_NARROWER = {torch.float64: torch.float32, float: torch.float32, torch.complex128: torch.complex64}
_FROM_DATA = ("tensor", "as_tensor", "asarray")  # they take their dtype from an array or from numbers


def run_as(card: Card, call: FailedCall) -> Any:
    with gpu.pretending_to_be(card):
        return call.function(*call.args, **call.kwargs)


def overlook_build(call: FailedCall) -> Any:
    """This lasts, so that there is one finding and not one for every line."""
    architectures.overlook()
    return call.function(*call.args, **call.kwargs)


def mps_for_cuda(device: Any) -> Any:
    """MPS if this names one of CUDA's devices, and else the value itself."""
    is_cudas = type(device) in (str, torch.device) and str(device).partition(":")[0] == "cuda"
    return torch.device("mps") if is_cudas else device


def use_mps(call: FailedCall) -> Any:
    if call.name == "cuda":
        return call.args[0].to("mps")
    return replay.call_with(call, mps_for_cuda)


def narrow_doubles(call: FailedCall) -> Any:
    def narrowed(value: Any) -> Any:
        if is_a(value, torch.Tensor):
            return value.to(_NARROWER.get(value.dtype, value.dtype))
        return _NARROWER.get(value, value) if value is float or type(value) is torch.dtype else value

    if call.name in ("double", "cdouble"):
        return call.args[0].to(torch.float32 if call.name == "double" else torch.complex64)
    if call.name in _FROM_DATA and call.kwargs.get("dtype") is None:
        on_cpu = call.function(*call.args, **call.kwargs | {"device": "cpu"})
        return replay.call_with(call, narrowed, dtype=narrowed(on_cpu.dtype))
    return replay.call_with(call, narrowed)
