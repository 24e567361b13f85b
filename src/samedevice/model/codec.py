"""The model to and from plain JSON data."""

import dataclasses
import enum
import functools
import types
import typing
from typing import Any, TypeVar

T = TypeVar("T")

_field_types = functools.cache(typing.get_type_hints)


def encode(value: Any) -> dict[str, Any]:
    """A dataclass as dicts and lists. The model's enums are strings already."""
    return dataclasses.asdict(value)


def decode(kind: type[T], data: Any) -> T:
    """Rebuild a `kind`. Fields that a later release added are ignored."""
    return _decode(kind, data)


def _decode(kind: Any, data: Any) -> Any:
    if data is None:
        return None
    if typing.get_origin(kind) in (types.UnionType, typing.Union):
        return _decode(typing.get_args(kind)[0], data)
    if typing.get_origin(kind) is list:
        return [_decode(typing.get_args(kind)[0], item) for item in data]
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        fields = _field_types(kind)
        return kind(**{name: _decode(fields[name], data[name]) for name in fields if name in data})
    if isinstance(kind, enum.EnumMeta):
        return kind(data)
    return data
