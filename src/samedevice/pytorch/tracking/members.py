"""What one of the program's objects holds, read without running any of the program's code."""

import collections
import functools
import gc
import itertools
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import torch

from samedevice.model import ownership
from samedevice.runtime.objects import attributes_of, is_a

SEQUENCES = (list, tuple, collections.deque)
CONTAINERS = (dict, *SEQUENCES)

CACHED_FUNCTION = type(functools.cache(len))
# These repeat a module's parameters, or lead away from it.
_MODULE_BOOKKEEPING = ("_flat_weights", "_flat_weight_refs", "_trainer", "_former_parameters")
_LONGEST_KEY = 60


class Member(NamedTuple):
    key: object  # its name, index or key
    suffix: str  # how source code reaches it from its holder: `.name`, `[0]` or `["key"]`
    value: Any


def members_of(holder: Any, limit: int | None = None) -> list[Member]:
    """The first `limit` of a container's items, a cached function's results, or an object's attributes."""
    return list(itertools.islice(_members(holder, limit), limit))


def length_of(holder: Any) -> int:
    """How many items a container has, or 0 for any other object."""
    kinds = type(holder).__mro__
    return next((kind.__len__(holder) for kind in CONTAINERS if kind in kinds), 0)


def _members(holder: Any, limit: int | None) -> Iterator[Member]:
    # Containers are copied first, since another thread may change them.
    if is_a(holder, (torch.Tensor, BaseException, FunctionType)):
        return
    if is_a(holder, dict):
        for key, value in list(itertools.islice(dict.items(holder), limit)):
            yield Member(key, f"[{_key_text(key)}]", value)
    elif is_a(holder, SEQUENCES):
        yield from _items(holder, limit)
    elif type(holder) is CACHED_FUNCTION:
        yield from _cached_results(holder)
    elif is_a(holder, (type, ModuleType)):
        stored = list(vars(holder).items()) if _is_users(holder) else []
        yield from (Member(name, f".{name}", value) for name, value in stored if not name.startswith("__"))
    else:
        for name, value in attributes_of(holder).items():
            if name not in _MODULE_BOOKKEEPING:  # the children of a `Sequential` are named by number
                yield Member(name, f"[{name}]" if str(name).isdecimal() else f".{name}", value)


def _items(sequence: Any, limit: int | None) -> Iterator[Member]:
    base: Any = next(kind for kind in SEQUENCES if is_a(sequence, kind))
    fields = vars(type(sequence)).get("_fields", ())  # of a named tuple
    for index, value in enumerate(list(itertools.islice(base.__iter__(sequence), limit))):
        yield Member(index, f".{fields[index]}" if index < len(fields) else f"[{index}]", value)


def _cached_results(function: Any) -> Iterator[Member]:
    for kept in gc.get_referents(function):
        for result in list(kept.values()) if type(kept) is dict else [kept]:
            if is_a(result, (torch.Tensor, tuple)):
                yield Member(None, "(…)", result)


def _is_users(class_or_module: Any) -> bool:
    module = class_or_module
    if not is_a(module, ModuleType):
        module = sys.modules.get(vars(class_or_module).get("__module__", ""))
    stored = attributes_of(module)
    file = stored.get("__file__")
    return stored.get("__name__") == "__main__" or (type(file) is str and ownership.is_users(file))


def _key_text(key: object) -> str:
    if type(key) is str and key.isprintable() and len(key) < _LONGEST_KEY:
        return f'"{key}"'
    return str(key) if type(key) is int else "…"
