"""Errors that leave bitsandbytes.

Few of its CUDA functions check devices. A stray makes them fail in some other words, or in none, far below
the call. So the call is judged by its operands, where those must share a device whatever else is wrong.
"""

from types import FrameType

import torch

from samedevice.model.devices import META
from samedevice.pytorch import messages
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.operands import Operand
from samedevice.runtime.objects import is_a

_LAYERS, _CUDA_BACK_END = "bitsandbytes.nn.modules", "bitsandbytes.backends.cuda.ops"
_DEVICE_CHECK = "is_on_gpu"


def operands_at_odds(failure: Failure) -> list[Operand]:
    """The operands of the layer, or else of the CUDA function, if they are on several devices."""
    layer = layer_frame(failure)
    candidates = [_of_layer(layer)] if layer else []
    candidates += [_of_function(frame) for frame in _frames(failure) if _needs_one_gpu(frame)]
    for found in candidates:
        devices = {operand.device for operand in found}
        if len(devices) > 1 and META not in devices:
            return found
    return []


def is_mismatch(failure: Failure) -> bool:
    return failure.involves_gpu and bool(operands_at_odds(failure))


def lacks_dtype(failure: Failure) -> bool:
    """Its back ends for the CPU take the dtypes that the CUDA one refuses."""
    return _is_refused_for_gpu(failure) and messages.names_dtype_of_quantizer(failure.message)


def lacks_block_size(failure: Failure) -> bool:
    return _is_refused_for_gpu(failure) and messages.names_block_size(failure.message)


def layer_frame(failure: Failure) -> FrameType | None:
    """The `forward` of the layer that failed, if one did."""
    forwards = [frame for frame in _frames(failure) if frame.f_code.co_name == "forward"]
    return next((frame for frame in forwards if _module_of(frame) == _LAYERS), None)


def _frames(failure: Failure) -> list[FrameType]:
    """Those of bitsandbytes that are inside the user's innermost, outermost first."""
    found: list[FrameType] = []
    for frame in failure.frames:
        if frame.user:
            found.clear()
        elif _module_of(frame.live).startswith("bitsandbytes."):
            found.append(frame.live)
    return found


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _needs_one_gpu(frame: FrameType) -> bool:
    return _module_of(frame) == _CUDA_BACK_END or frame.f_code.co_name == _DEVICE_CHECK


def _is_refused_for_gpu(failure: Failure) -> bool:
    return failure.involves_gpu and _CUDA_BACK_END in map(_module_of, _frames(failure))


def _of_layer(frame: FrameType) -> list[Operand]:
    layer, given = (frame.f_locals.get(name) for name in frame.f_code.co_varnames[:2])
    if not is_a(layer, torch.nn.Module):
        return []
    return list(operands.flatten([("input", given), ("weight", getattr(layer, "weight", None))]))


def _of_function(frame: FrameType) -> list[Operand]:
    """Its arguments, but for a paged optimizer's state, which only seems to be on the CPU."""
    parameters = frame.f_code.co_varnames[: frame.f_code.co_argcount]
    found = operands.flatten((name, frame.f_locals.get(name)) for name in parameters)
    return [operand for operand in found if not getattr(operand.value, "is_paged", False)]
