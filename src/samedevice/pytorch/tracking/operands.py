"""The tensors, storages and generators that a call was given."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, final

import torch

from samedevice.model.devices import Device
from samedevice.pytorch import gpu
from samedevice.pytorch.tracking import failed_call, origins
from samedevice.pytorch.tracking.failed_call import FailedCall
from samedevice.runtime.objects import is_a

_PLACED = (torch.Tensor, torch._C.Generator, torch.UntypedStorage, torch.TypedStorage)
_NESTING = 3

# Python's names for operators that ATen calls something else.
_OPERATORS = {
    "__getitem__": "index",
    "__setitem__": "index_put_",
    "__truediv__": "div",
    "__idiv__": "div_",
    "__floordiv__": "floor_divide",
    "__mod__": "remainder",
    "__radd__": "add",
    "__rmul__": "mul",
    "__iadd__": "add_",
    "__isub__": "sub_",
    "__imul__": "mul_",
}
_PARAMETERS = {
    "__getitem__": ["self", "indices"],
    "__setitem__": ["self", "indices", "values"],
    "grad": ["self", "grad"],
    failed_call.BACKWARD: ["engine", "outputs", "grad_outputs"],
}


@final
@dataclass(eq=False)
class Operand:
    """A tensor, storage or generator, with the name of the parameter that it was given for."""

    name: str
    value: Any

    @functools.cached_property
    def device(self) -> Device:
        if is_a(self.value, torch.TypedStorage):  # asking it would warn
            return Device.of(self.value._untyped_storage.device)
        return Device.of(self.value.device)

    @functools.cached_property
    def origin(self) -> origins.Origin | None:
        return origins.origin_of(self.value)

    @property
    def is_tensor(self) -> bool:
        return is_a(self.value, torch.Tensor)

    @property
    def is_scalar(self) -> bool:
        """Whether it is a tensor without dimensions, which most operators take from the CPU."""
        return self.is_tensor and self.value.dim() == 0

    @property
    def dtype(self) -> str | None:
        return str(self.value.dtype).removeprefix("torch.") if self.is_tensor else None

    @property
    def shape(self) -> list[int] | None:
        """None also for a shape that is ragged or symbolic."""
        if not self.is_tensor or self.value.is_nested:
            return None
        return list(self.value.shape) if all(type(size) is int for size in self.value.shape) else None

    @property
    def is_generator(self) -> bool:
        return is_a(self.value, torch._C.Generator)

    @property
    def on_gpu(self) -> bool:
        return self.device.is_gpu

    @property
    def is_half_precision(self) -> bool:
        return self.dtype in ("float16", "bfloat16")


def flatten(named: Iterable[tuple[str, Any]], depth: int = _NESTING) -> Iterator[Operand]:
    """The operands among some named values, and in their lists and tuples."""
    for name, value in named:
        if is_a(value, _PLACED):
            yield Operand(name, value)
        elif depth and is_a(value, (list, tuple)) and value and not is_a(value[0], (float, str)):
            items = ((f"{name}[{index}]", item) for index, item in enumerate(value) if type(item) is not int)
            yield from flatten(items, depth - 1)


def within(*values: Any) -> list[Operand]:
    """The operands in values that have no names. A dict counts as the list of its values."""
    return list(flatten(("", list(value.values()) if type(value) is dict else value) for value in values))


def of_call(call: FailedCall) -> list[Operand]:
    names = _PARAMETERS.get(call.name) or _parameter_names(call)
    names = [*names, *(f"argument {index + 1}" for index in range(len(names), len(call.args)))]
    return list(flatten([*zip(names, call.args, strict=False), *call.kwargs.items()]))


def of_module(module: Any) -> list[Operand]:
    """A module's parameters and buffers. It has none while its constructor has yet to call `Module`'s."""
    if "_modules" not in vars(module):
        return []
    return list(flatten([*module.named_parameters(), *module.named_buffers()]))


def operator_name(call: FailedCall) -> str | None:
    name = _aten_name(call.name)
    return f"aten::{name}" if name else None


@functools.cache
def _aten_name(function: str) -> str | None:
    bare = function[2:-2] if function.startswith("__") else function
    return next(filter(_schemas, (_OPERATORS.get(function, bare), function)), None)


@functools.cache
def _schemas(name: str | None) -> list[Any]:
    return torch._C._jit_get_schemas_for_operator(f"aten::{name}") if name else []


def _parameter_names(call: FailedCall) -> list[str]:
    """The parameters of the overload that has tensors and lists where the call has them."""

    def fit(schema: Any) -> int:
        return sum(
            (str(parameter.type) in ("Tensor", "Optional[Tensor]")) == is_a(value, torch.Tensor)
            for parameter, value in zip(schema.arguments, call.args, strict=False)
        )

    schema = max(_schemas(_aten_name(call.name)), key=fit, default=None)
    return [parameter.name for parameter in schema.arguments] if schema else []


def tensor_devices(given: Iterable[Operand]) -> set[Device]:
    """The devices of the tensors that are not scalars."""
    return {operand.device for operand in given if operand.is_tensor and not operand.is_scalar}


def is_gpu_name(value: Any) -> bool:
    return type(value) in (str, torch.device) and str(value).partition(":")[0] == gpu.current().type


def memory_of(value: Any) -> int:
    """A number that is equal for tensors that are views of one another."""
    if is_a(value, torch.Tensor) and torch._C._has_storage(value):
        return torch._C._storage_address(value)
    return id(value)
