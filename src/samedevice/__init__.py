"""Virtual GPUs for unmodified PyTorch and TensorFlow programs.

The names in `__all__` are the whole public interface; every submodule is private.

PYTEST_DONT_REWRITE keeps pytest from warning that this package was imported before its plugin was loaded.
"""

import sys

from samedevice.errors import CannotSimulate, SetupError
from samedevice.version import __version__ as __version__

TYPE_CHECKING = False  # as in `typing`, which is slow to import
if TYPE_CHECKING:
    from typing import TypeVar

    import torch

    _T = TypeVar("_T")

__all__ = ["CannotSimulate", "SetupError", "assert_same_device", "device_of", "enable", "to_device"]


def enable(gpus: int = 1, *, card: "str | None" = None) -> None:
    """Give this process and its children `gpus` virtual GPUs, before or after importing a framework.

    `card` is a name that `samedevice cards` lists. Findings are printed to standard error when the process
    ends.
    """
    from samedevice.plugins import embedded

    embedded.enable(gpus, card)


def to_device(obj: "_T", device: "torch.device | str | int", *, non_blocking: bool = False) -> "_T":
    """Move every PyTorch tensor in `obj`, however deeply it is nested, and return the result.

    Modules, optimizers and trainable tensors move in place. Other tensors are copied, with the containers
    that hold them, so keep the result. What was shared stays shared.
    """
    from samedevice.pytorch.helpers import moving

    return moving.to_device(obj, device, non_blocking)


def device_of(obj: object) -> "torch.device":
    """The device of the PyTorch tensors in `obj`. Raises `ValueError` if there is not exactly one."""
    from samedevice.pytorch.helpers import checking

    return checking.device_of(obj, caller=sys._getframe(1))


def assert_same_device(*objs: object) -> None:
    """Raise an `AssertionError` that names each stray, unless the tensors in `objs` share a device."""
    __tracebackhide__ = True
    from samedevice.pytorch.helpers import checking

    checking.assert_same_device(objs, caller=sys._getframe(1))


def load_ipython_extension(shell: object) -> None:
    """Called by `%load_ext samedevice`."""
    from samedevice.plugins import embedded

    embedded.enable_in_ipython(shell)
