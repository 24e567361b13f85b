"""Making a failed call with other values in place of some of its arguments."""

import contextlib
import math
from typing import Any

import torch

from samedevice.pytorch import gpu
from samedevice.pytorch.diagnose import offloading, replay
from samedevice.pytorch.diagnose.refusals.half_precision import FLOAT16_LIMIT, too_large
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.failed_call import FailedCall
from samedevice.pytorch.tracking.watched_calls import IN_PLACE
from samedevice.runtime.objects import is_a


def widen(call: FailedCall) -> Any:
    """Compute in float32, or else in the dtype of the tensor that is written."""
    tensors = [operand.value for operand in operands.of_call(call) if operand.is_tensor]
    written = call.kwargs.get("out", tensors[0] if IN_PLACE.search(call.name) else None)
    dtype = torch.float32 if written is None else written.dtype

    def converted(value: Any) -> Any:
        is_float = is_a(value, torch.Tensor) and value.is_floating_point()
        return value.to(dtype) if is_float else value

    with (
        torch.autocast(gpu.current().type, enabled=False)
        if gpu.is_under_autocast()
        else contextlib.nullcontext()
    ):
        return replay.call_with(call, converted)


def clamp_constants(call: FailedCall) -> Any:
    return replay.call_with(
        call, lambda value: math.copysign(FLOAT16_LIMIT, value) if too_large(value) else value
    )


def make_contiguous(call: FailedCall) -> Any:
    return replay.call_with(call, lambda value: value.contiguous() if is_a(value, torch.Tensor) else value)


def average(parameters: set[str], call: FailedCall) -> Any:
    """Give the call the mean of the tensors that it has for these parameters."""
    vectors = {id(operand.value) for operand in operands.of_call(call) if operand.name in parameters}
    return replay.call_with(call, lambda value: value.float().mean() if id(value) in vectors else value)


def load_offloaded(modules: list[Any], call: FailedCall) -> Any:
    """Give the call the values of each offloaded weight, or view of one. `modules` are weak references."""
    weights = [weight for module in modules for weight in offloading.weights_of(module())]
    by_memory = {operands.memory_of(weight.placeholder): weight for weight in weights}

    def loaded(value: Any) -> Any:
        weight = by_memory.get(operands.memory_of(value))
        return (
            weight.load().as_strided(value.shape, value.stride(), value.storage_offset()) if weight else value
        )

    result = replay.call_with(call, loaded)
    if any(tensor.value.is_meta for tensor in operands.within(result)):
        raise RuntimeError("the tensor was computed from the placeholder, and has no values")
    return result
