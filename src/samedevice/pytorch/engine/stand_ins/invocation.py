"""A call of an operator as a wrapper sees it: with its real arguments, by name."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

Kernel = Callable[..., Any]


def overload(operator: str) -> Any:
    """The callable for a name such as `aten::add.Tensor`."""
    namespace, _, rest = operator.partition("::")
    name, _, variant = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name), variant or "default")


class _Signature(NamedTuple):
    positional: tuple[str, ...]
    keywords: tuple[str, ...]
    defaults: dict[str, Any]


@functools.cache
def _signature(operator: str) -> _Signature:
    declared = overload(operator)._schema.arguments
    return _Signature(
        tuple(each.name for each in declared if not each.kwarg_only),
        tuple(each.name for each in declared if each.kwarg_only),
        {each.name: each.default_value for each in declared if each.has_default_value()},
    )


class Invocation:
    """Each argument is an attribute, with the name that the operator's schema gives it."""

    def __init__(self, operator: str, kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.operator, self._kernel, self._signature = operator, kernel, _signature(operator)
        given = dict(zip(self._signature.positional, args, strict=False))
        self.arguments = self._signature.defaults | given | kwargs

    def __getattr__(self, name: str) -> Any:
        try:
            return self.arguments[name]
        except KeyError:
            raise AttributeError(f"{self.operator} has no argument `{name}`") from None

    def run(self, /, **changes: Any) -> Any:
        """Make the call, with these arguments in place of its own."""
        arguments = self.arguments | changes
        args = [arguments[name] for name in self._signature.positional]
        return self._kernel(*args, **{name: arguments[name] for name in self._signature.keywords})
