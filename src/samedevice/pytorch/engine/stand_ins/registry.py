"""The table of stand-ins. Each becomes an operator of its own when it is first needed."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

from samedevice.pytorch.engine.operator_call import OperatorCall

Function = TypeVar("Function", bound=Callable[..., Any])


class _StandIn(NamedTuple):
    function: Callable[..., Any]
    when: Callable[[OperatorCall], bool]


_stand_ins: dict[tuple[str, str], _StandIn] = {}
_extra: dict[str, list[str]] = {}
_library = torch.library.Library("samedevice", "FRAGMENT")
_serial = itertools.count()


def stands_in_for(
    *names: str, keys: tuple[str, ...] = ("CUDA",), when: Callable[[OperatorCall], bool] = lambda _: True
) -> Callable[[Function], Function]:
    """Run the function, which gets CPU aliases, in place of the CPU kernels of these overloads."""

    def register(function: Function) -> Function:
        _stand_ins.update({(name, key): _StandIn(function, when) for name in names for key in keys})
        return function

    return register


def also_route(*names: str, keys: tuple[str, ...] = ("CUDA",)) -> None:
    """Have the core take these overloads, although torch lists no CUDA kernel for them."""
    for key in keys:
        _extra.setdefault(key, []).extend(
            name for name in names if torch._C._dispatch_has_kernel(f"aten::{name}")
        )


def extra_routes() -> dict[str, list[str]]:
    return _extra


def is_routed(call: OperatorCall) -> bool:
    return call.name in _extra.get(call.key, ())


def stand_in_for(call: OperatorCall) -> str | None:
    """The name of the operator that is to run in place of the CPU's kernel, if there is one."""
    found = _stand_ins.get((call.name, call.key))
    return as_operator(call.operator, found.function) if found and found.when(call) else None


def overload(operator: str) -> Any:
    """The callable for a name such as `aten::add.Tensor`."""
    namespace, _, rest = operator.partition("::")
    name, _, variant = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name), variant or "default")


@functools.cache
def as_operator(model: str, function: Callable[..., Any]) -> str:
    """Define an operator with `model`'s schema and `function` as its kernel, and return its name."""
    name, schema = f"stand_in_{next(_serial)}", str(overload(model)._schema)
    _library.define(name + schema[schema.index("(") :])
    _library.impl(name, function, "CPU")
    return f"samedevice::{name}"
