"""The base of the enums whose values appear in reports."""

from enum import Enum


class TextEnum(str, Enum):
    """An enum whose members print as their values. It stands in for `StrEnum`, which Python 3.10 lacks."""

    def __str__(self) -> str:
        return str.__str__(self)
