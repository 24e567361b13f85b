"""What an object holds: the one definition of where the library looks for tensors."""

import dataclasses
import json
import reprlib
from collections import UserDict, UserList, deque
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

from samedevice.runtime.objects import stored_attributes

_MODULE_INTERNALS = frozenset(vars(torch.nn.Module()))
_ATOMS = (type(None), bool, int, float, str, bytes)
_CLOSED = (torch.Tensor, torch.utils.data.Dataset, type, ModuleType)

# A step of a path is `(".", name)` or `("[", key)`. It becomes text only for a message.
PathStep = tuple[str, object]


class Contents:
    """Everything reachable from the roots, each object once, in the order of a depth-first walk."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.objects: dict[int, Any] = {}
        self.holders: dict[int, list[int]] = {}
        self._reached_by: dict[int, tuple[int | None, tuple[PathStep, ...]]] = {}
        pending: list[tuple[int | None, tuple[PathStep, ...], object]]
        pending = [(None, (("[", number),), root) for number, root in enumerate(roots)]
        pending.reverse()
        while pending:
            holder, steps, value = pending.pop()
            if type(value) in _ATOMS:
                continue
            if holder is not None:
                self.holders.setdefault(id(value), []).append(holder)
            if id(value) not in self.objects:
                self.objects[id(value)], self._reached_by[id(value)] = value, (holder, steps)
                pending += [(id(value), steps, part) for steps, part in _parts(value)][::-1]

    def of_type(self, kind: Any) -> list[Any]:
        return [value for value in self.objects.values() if isinstance(value, kind)]

    def path(self, value: object, root_names: list[str]) -> str:
        """The expression by which `value` was first reached."""
        steps: list[PathStep] = []
        holder: int | None = id(value)
        while holder is not None:
            holder, last_steps = self._reached_by[holder]
            steps[:0] = last_steps

        def written(kind: str, key: Any) -> str:
            if kind == ".":
                return f".{key}" if key.isidentifier() else f"[{key}]" if key.isdecimal() else f"[{key!r}]"
            if isinstance(key, torch.Tensor) and id(key) in self.objects:
                return f"[{self.path(key, root_names)}]" if key is not value else "[...]"
            return f"[{json.dumps(key, ensure_ascii=False) if isinstance(key, str) else reprlib.repr(key)}]"

        root: Any = steps[0][1]
        return root_names[root] + "".join(written(*step) for step in steps[1:])


def plain_attributes(module: torch.nn.Module) -> dict[str, object]:
    return {name: value for name, value in vars(module).items() if name not in _MODULE_INTERNALS}


def movable_state(optimizer: torch.optim.Optimizer) -> Iterator[tuple[torch.Tensor, str, object]]:
    """Each parameter's state. `step` belongs on the CPU, unless the optimizer is fused or capturable."""
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            for name, value in list(optimizer.state.get(parameter, {}).items()):
                if name != "step" or group.get("fused") or group.get("capturable"):
                    yield parameter, name, value


def _parts(value: Any) -> Iterator[tuple[tuple[PathStep, ...], object]]:
    if isinstance(value, torch.optim.Optimizer):
        for number, group in enumerate(value.param_groups):
            for index, parameter in enumerate(group["params"]):
                yield ((".", "param_groups"), ("[", number), ("[", "params"), ("[", index)), parameter
        for parameter, name, state in movable_state(value):
            yield ((".", "state"), ("[", parameter), ("[", name)), state
    elif not isinstance(value, _CLOSED):
        yield from (((("[", key),), item) for key, item in _items(value))
        yield from ((((".", name),), item) for name, item in _attributes(value).items())


def _items(value: Any) -> Iterable[tuple[object, object]]:
    if isinstance(value, (dict, UserDict, MappingProxyType)):
        return value.items()
    if isinstance(value, (list, tuple, set, frozenset, deque, UserList)) and not hasattr(value, "_fields"):
        return enumerate(value)
    return ()


def _attributes(value: Any) -> dict[str, object]:
    if isinstance(value, torch.nn.Module):
        registered = [*value._parameters.items(), *value._buffers.items(), *value._modules.items()]
        return dict(registered) | plain_attributes(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        fields = dict(zip(value._fields, value, strict=True))
        if isinstance(value, PackedSequence):
            del fields["batch_sizes"]  # it must be on the CPU
        return fields
    attributes = stored_attributes(value)
    # Opening every object would reach a module's trainer or logger, and from there the whole program.
    is_data = (
        isinstance(value, (Mapping, list, UserList, SimpleNamespace, torch.distributions.Distribution))
        or dataclasses.is_dataclass(value)
        or hasattr(type(value), "to")
        or any(isinstance(attribute, torch.Tensor) for attribute in attributes.values())
    )
    return attributes if is_data else {}
