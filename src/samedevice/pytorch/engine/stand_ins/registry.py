"""The tables of what runs in place of a CPU kernel, or around it.

A *stand-in* replaces the kernel. A *wrapper* runs around the kernel or its stand-in, and a *check* is a
wrapper that only refuses. All three see shapes and values, which the rules for a verdict do not, but cost a
call of Python each time. So each has a condition, `when`, that is asked once for each verdict.
"""

import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

from samedevice.pytorch import engine_errors, gpu
from samedevice.pytorch.engine.operator_call import OperatorCall, Refused
from samedevice.pytorch.engine.stand_ins.invocation import Invocation, Kernel, overload

ANY_GPU = ("CUDA", "MPS")  # as `keys`, for what both have. By default an entry is for CUDA alone.

Function = TypeVar("Function", bound=Kernel)
Condition = Callable[[OperatorCall], bool]
Wrapper = Callable[[Invocation], Any]
Check = Callable[[Invocation], None]


class _StandIn(NamedTuple):
    function: Kernel
    when: Condition


class _Around(NamedTuple):
    function: Wrapper
    families: tuple[str, ...]  # none means all
    keys: tuple[str, ...]
    when: Condition

    def applies_to(self, call: OperatorCall, family: str) -> bool:
        return (not self.families or family in self.families) and call.key in self.keys and self.when(call)


_stand_ins: dict[tuple[str, str], _StandIn] = {}
_checks: list[_Around] = []
_wrappers: list[_Around] = []
_extra: dict[str, list[str]] = {}
_serial = itertools.count()


def _always(_call: OperatorCall) -> bool:
    return True


def stands_in_for(
    *names: str, keys: tuple[str, ...] = ("CUDA",), when: Condition = _always
) -> Callable[[Function], Function]:
    """Run the function, which gets CPU aliases, in place of the CPU kernels of these overloads."""

    def register(function: Function) -> Function:
        _stand_ins.update({(name, key): _StandIn(function, when) for name in names for key in keys})
        return function

    return register


def wraps(
    *families: str, keys: tuple[str, ...] = ("CUDA",), when: Condition = _always
) -> Callable[[Wrapper], Wrapper]:
    """Have the function make the calls of these families, or of any if none is named.

    A later wrapper, which is that of a higher layer, runs around an earlier one.
    """

    def register(wrapper: Wrapper) -> Wrapper:
        _wrappers.append(_Around(wrapper, families, keys, when))
        return wrapper

    return register


def checks(
    *families: str, keys: tuple[str, ...] = ("CUDA",), when: Condition = _always
) -> Callable[[Check], Check]:
    """Show the function each such call first. It raises `Refused` for one that CUDA refuses."""

    def register(check: Check) -> Check:
        _checks.append(_Around(functools.partial(_checked, check), families, keys, when))
        return check

    return register


def _checked(check: Check, call: Invocation) -> Any:
    try:
        check(call)
    except Refused as refused:
        raise engine_errors.refusal(refused.error) from None
    return call.run()


def also_route(*names: str, keys: tuple[str, ...] = ("CUDA",)) -> None:
    """Have the core take these overloads, although torch lists no CUDA kernel for them."""
    for key in keys:
        _extra.setdefault(key, []).extend(
            name for name in names if torch._C._dispatch_has_kernel(f"aten::{name}")
        )


def extra_routes() -> dict[str, list[str]]:
    """By dispatch key, for the run's kind of GPU."""
    return {key: names for key, names in _extra.items() if key.endswith(gpu.title())}


def is_routed(call: OperatorCall) -> bool:
    return call.name in _extra.get(call.key, ())


def kernel_for(call: OperatorCall) -> Kernel | None:
    """The function that stands in for the CPU's kernel, if there is one."""
    found = _stand_ins.get((call.name, call.key))
    return found.function if found and found.when(call) else None


def stand_in_for(call: OperatorCall, kernel: Kernel | None = None) -> str | None:
    """The name of an operator that makes the call with all that applies to it, or None if nothing does."""
    kernel, family = kernel or kernel_for(call), call.family
    around = tuple(
        each.function for each in (*_checks, *reversed(_wrappers)) if each.applies_to(call, family)
    )
    if around:
        kernel = _nested(call.operator, kernel or overload(call.operator), around)
    return as_operator(call.operator, kernel) if kernel else None


@functools.cache
def _nested(operator: str, kernel: Kernel, wrappers: tuple[Wrapper, ...]) -> Kernel:
    """The kernel within the wrappers, of which the first is outermost."""
    inner = _nested(operator, kernel, wrappers[1:]) if wrappers[1:] else kernel
    return lambda *args, **kwargs: wrappers[0](Invocation(operator, inner, args, kwargs))


@functools.cache
def _library() -> torch.library.Library:
    """torch would remove its operators at exit, while the core still points to them and programs may call."""
    library = torch.library.Library("samedevice", "FRAGMENT")
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        if (finalizer.peek() or [None])[0] is library:
            finalizer.atexit = False
    return library


@functools.cache
def as_operator(model: str, function: Kernel) -> str:
    """Define an operator with `model`'s schema and `function` as its kernel, and return its name."""
    name, schema = f"stand_in_{next(_serial)}", str(overload(model)._schema)
    _library().define(name + schema[schema.index("(") :])
    _library().impl(name, function, "CPU")
    return f"samedevice::{name}"
