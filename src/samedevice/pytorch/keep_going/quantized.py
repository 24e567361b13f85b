"""Making a failed call of bitsandbytes as the program meant it. Each gets the function that failed."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from samedevice.pytorch.tracking import operands
from samedevice.runtime.objects import is_a

_SHARED_TABLES = ("qmap1", "qmap2")  # an optimizer has one of each, for parameters on any GPU


def bring_layer_and_input_together(forward: Callable[..., Any], layer: Any, *args: Any, **kwargs: Any) -> Any:
    """A layer that is on no GPU moves for good, since only a move quantizes it."""
    (given,) = (*args, *kwargs.values())
    if layer.weight.is_cuda and layer.weight.device != given.device:
        return forward(layer, given.to(layer.weight.device))
    return forward(layer.to(given.device), given)


def gather_on_gpu(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """For a function that writes to none of its arguments. A quantization state moves for good."""
    values = (*args, *kwargs.values())
    states = [value for value in values if type(value).__name__ == "QuantState"]
    given = operands.within(*values, *(state.absmax for state in states))
    gpu = next(operand.value.device for operand in given if operand.on_gpu)
    for state in states:
        state.to(gpu)

    def moved(value: Any) -> Any:
        return torch.Tensor.to(value, gpu) if is_a(value, torch.Tensor) else value

    return function(*map(moved, args), **{name: moved(value) for name, value in kwargs.items()})


def step_beside_parameter(update: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    """Step an optimizer on the parameter's GPU, or for one on the CPU on the current GPU."""
    arguments = inspect.signature(update).bind(*args, **kwargs).arguments
    parameter = arguments["p"]
    gpu = parameter.device if parameter.is_cuda else torch.device("cuda")
    originals = {
        name: value
        for name, value in arguments.items()
        if is_a(value, torch.Tensor) and not getattr(value, "is_paged", False)
    }
    copies = {name: tensor.detach().to(gpu) for name, tensor in originals.items()}
    update(**arguments | copies)
    for name, tensor in originals.items():
        if name not in _SHARED_TABLES and tensor.device != copies[name].device:
            tensor.data = copies[name].to(parameter.device)
