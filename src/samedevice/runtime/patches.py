"""The one way to change a framework or the standard library, and the list of what has been changed.

Every patch states its reason, and none is made on import. `SAMEDEVICE_DEBUG` prints each as it is made, and
a test compares this list with what really changed.
"""

import ctypes
import enum
import functools
import gc
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from samedevice.runtime import debug

Function = TypeVar("Function", bound=Callable[..., Any])


class Action(enum.Enum):
    REPLACED = "replaced"
    WRAPPED = "wrapped"  # the new function calls the old
    SUPPLIED = "supplied"  # this build lacked the name
    REMOVED = "removed"
    ABSENT = "absent"  # this release lacks the name, so nothing was done
    NATIVE = "changed natively"  # in a way that `getattr` does not show


class Patch(NamedTuple):
    target: str  # such as `os._exit`
    action: Action
    reason: str


_made: dict[Patch, None] = {}  # in order, and each once


def made() -> list[Patch]:
    """The patches that have been made in this process."""
    return list(_made)


def replace(owner: object, name: str, value: object, reason: str) -> None:
    """Put `value` in place of `owner.name`. Raises `AttributeError` if there is no such name."""
    getattr(owner, name)
    _assign(owner, name, value, Action.REPLACED, reason)


def replace_if_present(owner: object, name: str, value: object, reason: str) -> None:
    """As `replace`, for a name that only some releases have."""
    if is_present(owner, name, reason):
        replace(owner, name, value, reason)


def supply(owner: object, name: str, value: object, reason: str) -> None:
    """As `replace`, for a name that the framework's code uses, but that builds without a GPU may lack."""
    _assign(owner, name, value, Action.REPLACED if hasattr(owner, name) else Action.SUPPLIED, reason)


def remove(owner: object, name: str, reason: str) -> None:
    """Take away a name that the build which we imitate lacks."""
    delattr(owner, name)
    _record(Patch(_target(owner, name), Action.REMOVED, reason))


def wrapping(owner: object, name: str, reason: str) -> Callable[[Function], Function]:
    """A decorator that puts its function in place of `owner.name`, under that name and signature."""

    def install(wrapper: Function) -> Function:
        functools.update_wrapper(wrapper, getattr(owner, name))
        _assign(owner, name, wrapper, Action.WRAPPED, reason)
        return wrapper

    return install


def call_after(owner: object, name: str, observe: Callable[..., object], reason: str) -> None:
    """Whenever `owner.name` has returned, call `observe` with its result and then its arguments."""
    original = getattr(owner, name)

    @wrapping(owner, name, reason)
    def observed(*args: Any, **kwargs: Any) -> Any:
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            hide_own_frame(error)
            raise
        observe(result, *args, **kwargs)
        return result


def replace_for_now(owner: type, name: str, value: object, reason: str) -> Callable[[], None]:
    """As `replace`, for a class's own or inherited attribute. Returns the function that undoes it."""
    if name in vars(owner):
        undo = functools.partial(setattr, owner, name, vars(owner)[name])
    else:
        undo = functools.partial(delattr, owner, name)
    replace(owner, name, value, reason)
    return undo


def set_on_built_in(owner: type, name: str, value: object, reason: str) -> None:
    """Give a built-in class an attribute, which `setattr` refuses to do."""
    (members,) = gc.get_referents(vars(owner))  # the dictionary behind the read-only view
    members[name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))  # or Python would go on with what it has cached
    record_native(_target(owner, name), reason)


def is_present(owner: object, name: str, reason: str) -> bool:
    """Whether this release has a name that we would patch. One that it lacks is listed as absent."""
    if not hasattr(owner, name):
        _record(Patch(_target(owner, name), Action.ABSENT, reason))
    return hasattr(owner, name)


def record_native(target: str, reason: str) -> None:
    """List a change that was made from C++, through ctypes or by a switch of the framework's own."""
    _record(Patch(target, Action.NATIVE, reason))


def hide_own_frame(error: BaseException) -> None:
    """Take the frame that caught `error` out of its traceback. A wrapper calls this before a bare `raise`."""
    if error.__traceback__:
        error.__traceback__ = error.__traceback__.tb_next


def _assign(owner: object, name: str, value: object, action: Action, reason: str) -> None:
    setattr(owner, name, value)
    _record(Patch(_target(owner, name), action, reason))


def _target(owner: object, name: str) -> str:
    if isinstance(owner, ModuleType):
        return f"{owner.__name__}.{name}"
    kind = owner if isinstance(owner, type) else type(owner)
    return f"{kind.__module__}.{kind.__qualname__}.{name}"


def _record(patch: Patch) -> None:
    if patch not in _made:
        _made[patch] = None
        debug.say("patch", f"{patch.target} ({patch.action.value}): {patch.reason}")
