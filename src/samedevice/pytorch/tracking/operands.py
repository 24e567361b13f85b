"""The tensors, storages and generators that a call was given."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, final

import torch

from samedevice.pytorch.tracking import origins
from samedevice.pytorch.tracking.failed_call import Call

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
    "run_backward": ["engine", "outputs", "grad_outputs"],
}


@final
@dataclass(eq=False)
class Operand:
    name: str
    value: Any

    @functools.cached_property
    def device(self) -> str:
        if is_a(self.value, torch.TypedStorage):  # asking it would warn
            return str(self.value._untyped_storage.device)
        return str(self.value.device)

    @functools.cached_property
    def origin(self) -> origins.Origin | None:
        return origins.origin_of(self.value)

    @property
    def is_tensor(self) -> bool:
        return is_a(self.value, torch.Tensor)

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
        return self.device.startswith("cuda")


def is_a(value: object, kinds: Any) -> bool:
    """Unlike `isinstance`, this runs none of the program's code."""
    return any(kind in type(value).__mro__ for kind in (kinds if isinstance(kinds, tuple) else [kinds]))


def flatten(named: Iterable[tuple[str, Any]], depth: int = _NESTING) -> Iterator[Operand]:
    for name, value in named:
        if is_a(value, _PLACED):
            yield Operand(name, value)
        elif depth and is_a(value, (list, tuple)) and value and not is_a(value[0], (float, str)):
            items = ((f"{name}[{i}]", item) for i, item in enumerate(value) if type(item) is not int)
            yield from flatten(items, depth - 1)


def of_call(call: Call) -> list[Operand]:
    names = _PARAMETERS.get(call.name) or _parameter_names(call)
    names = [*names, *(f"argument {i + 1}" for i in range(len(names), len(call.args)))]
    return list(flatten([*zip(names, call.args, strict=False), *call.kwargs.items()]))


def of_module(module: Any) -> list[Operand]:
    return list(flatten([*module.named_parameters(), *module.named_buffers()]))


def operator_name(call: Call) -> str | None:
    name = _aten_name(call.name)
    return name and f"aten::{name}"


@functools.cache
def _aten_name(function: str) -> str | None:
    bare = function[2:-2] if function.startswith("__") else function
    return next(filter(_schemas, (_OPERATORS.get(function, bare), function)), None)


@functools.cache
def _schemas(name: str | None) -> list[Any]:
    return torch._C._jit_get_schemas_for_operator(f"aten::{name}") if name else []


def _parameter_names(call: Call) -> list[str]:
    """Those of the overload that has tensors and lists where the call has them."""

    def fit(schema: Any) -> int:
        return sum(
            (str(parameter.type) in ("Tensor", "Optional[Tensor]")) == is_a(value, torch.Tensor)
            for parameter, value in zip(schema.arguments, call.args, strict=False)
        )

    schema = max(_schemas(_aten_name(call.name)), key=fit, default=None)
    return [parameter.name for parameter in schema.arguments] if schema else []


def memory_of(value: Any) -> int:
    """Equal for tensors that are views of one another."""
    if is_a(value, torch.Tensor) and torch._C._has_storage(value):
        return torch._C._storage_address(value)
    return id(value)
