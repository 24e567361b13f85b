"""Data of ours that rides on the program's objects, such as an exception on its way up the stack."""

from typing import Any, Generic, TypeVar

Data = TypeVar("Data")

_travelling_names: set[str] = set()


class Attachment(Generic[Data]):
    """One attribute that we keep in other objects' `__dict__`, without running their `__setattr__`.

    One that `travels` holds plain data, and is meant to survive pickling.
    """

    def __init__(self, name: str, *, travels: bool = False) -> None:
        self._name = f"_samedevice_{name}"
        if travels:
            _travelling_names.add(self._name)

    def of(self, holder: object) -> Data | None:
        return getattr(holder, "__dict__", {}).get(self._name)

    def put(self, holder: object, data: Data) -> None:
        vars(holder)[self._name] = data

    def take(self, holder: object) -> Data | None:
        return vars(holder).pop(self._name, None)


def travelling(holder: object) -> dict[str, Any]:
    """The attributes that must be pickled with `holder`, for a class whose `__reduce__` would drop them."""
    return {name: data for name, data in vars(holder).items() if name in _travelling_names}
