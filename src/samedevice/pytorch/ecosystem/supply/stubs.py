"""What stands for a name that cannot be simulated. Importing it is harmless, and using it is a limit."""

from typing import Any, NoReturn

from samedevice.runtime import limits


class _Stub(type):
    """A stub is a class, so that it can be a base, an annotation, or the second argument of `isinstance`."""

    _path: str
    _why: str

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return stub(f"{cls._path}.{name}", cls._why)

    def _decline(cls, *_args: object, **_kwargs: object) -> NoReturn:
        raise limits.cannot_simulate(f"{cls._path}, {cls._why}")

    __call__ = __iter__ = __getitem__ = _decline


def stub(path: str, why: str) -> Any:
    """`why` follows the path and a comma in the limit's sentence."""
    return _Stub(path, (), {"_path": path, "_why": why})
