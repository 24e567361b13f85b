"""Virtual GPUs for unmodified PyTorch and TensorFlow programs.

The names in `__all__` are the whole public interface; every submodule is private.
"""

from samedevice.errors import CannotSimulate, SetupError

__version__ = "0.1.0"
__all__ = ["CannotSimulate", "SetupError", "enable"]


def enable(gpus: int = 1) -> None:
    """Give this process and its children `gpus` virtual GPUs, before or after importing a framework.

    Findings are printed to standard error when the process ends.
    """
    from samedevice.session import embedded

    embedded.enable(gpus)


def load_ipython_extension(shell: object) -> None:
    """Called by `%load_ext samedevice`."""
    from samedevice.plugins import ipython

    ipython.load(shell)
