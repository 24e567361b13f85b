"""Norms of half precision. CUDA keeps their statistics in float32, and takes running ones of any dtype."""

from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch.engine.dtype_groups import HALF_PRECISION
from samedevice.pytorch.engine.operator_call import OperatorCall
from samedevice.pytorch.engine.stand_ins.invocation import Invocation
from samedevice.pytorch.engine.stand_ins.registry import wraps

_RUNNING = ("running_mean", "running_var")
_PER_CHANNEL = ("weight", "bias", *_RUNNING)


def _has_half_input(call: OperatorCall) -> bool:
    return call.named("input")[0].dtype in HALF_PRECISION and not call.name.endswith("out")


@wraps("native_layer_norm", when=_has_half_input)
def _layer_norm(call: Invocation) -> tuple[Tensor, ...]:
    result, mean, inverse_deviation = call.run(**_cast(call, torch.float, "input", "weight", "bias"))
    return result.to(call.input.dtype), mean, inverse_deviation


@wraps("native_layer_norm_backward", when=_has_half_input)
def _layer_norm_backward(call: Invocation) -> Any:
    """The CPU's own kernel would sum the parameters' gradients in half precision."""
    gradients = call.run(**_cast(call, torch.float, "grad_out", "input", "mean", "rstd", "weight", "bias"))
    return tuple(None if gradient is None else gradient.to(call.input.dtype) for gradient in gradients)


def _cast(call: Invocation, dtype: torch.dtype, *names: str) -> dict[str, Tensor]:
    """Those of these arguments that the call has, in that dtype."""
    return {name: tensor.to(dtype) for name in names if (tensor := call.arguments.get(name)) is not None}


def _needs_conversion(call: OperatorCall) -> bool:
    """The CPU's kernel does as CUDA's where the tensors for the channels have the dtype of the sums."""
    dtype = call.named("input")[0].dtype
    given = {tensor.dtype for tensor in call.named(*_PER_CHANNEL)} or {dtype}
    return given != {"Float" if dtype in HALF_PRECISION else dtype} and not call.name.endswith("out")


def _converted(call: Invocation) -> dict[str, Tensor]:
    """The tensors for the channels in the dtype of the sums, by which the CPU's kernel knows that dtype."""
    dtype = torch.promote_types(call.input.dtype, torch.float)
    given = _cast(call, dtype, *_PER_CHANNEL)
    return {"weight": call.input.new_ones(call.input.size(1), dtype=dtype)} | given


@wraps("native_batch_norm", "_native_batch_norm_legit", "_batch_norm_with_update", when=_needs_conversion)
def _batch_norm(call: Invocation) -> Any:
    converted = _converted(call)
    results = call.run(**converted)
    if call.arguments.get("training", True):
        for name in converted.keys() & _RUNNING:
            call.arguments[name].copy_(converted[name])
    return results


@wraps("native_batch_norm_backward", "batch_norm_backward", when=_needs_conversion)
def _batch_norm_backward(call: Invocation) -> tuple[Tensor | None, ...]:
    grad_input, *others = call.run(**_converted(call))
    dtype = (call.input if call.weight is None else call.weight).dtype
    return grad_input, *(None if gradient is None else gradient.to(dtype) for gradient in others)
