"""What samedevice needs of a framework, and the one list of those that it supports."""

import importlib
from typing import Protocol

from samedevice.config.settings import Settings
from samedevice.model.findings import Finding
from samedevice.runtime.failures import Diagnoser


class Framework(Protocol):
    """Nothing but `start` may import the framework itself."""

    title: str  # for people: `PyTorch`
    self_test: str  # a program that exits with 0 only if two virtual GPUs compute and refuse as real ones do
    build_optional_cores: str  # a program that compiles whatever the self-test leaves out
    has_repairs: bool  # whether `samedevice fix` covers it

    def start(self, settings: Settings) -> Diagnoser:
        """Give the imported framework its GPUs, and begin to track it. Raises `SetupError` if that fails."""

    def read_log(self, text: str) -> list[Finding]:
        """The framework's device errors in a saved log, each once."""


# By import name, the module whose `FRAMEWORK` supports it. These are named and not imported: they lie above
# this module, and a process should load only the one that it uses.
_SUPPORTED = {
    "torch": "samedevice.pytorch.framework",
    "tensorflow": "samedevice.tensorflow.framework",
}


def import_names() -> list[str]:
    return list(_SUPPORTED)


def load(import_name: str) -> Framework:
    return importlib.import_module(_SUPPORTED[import_name]).FRAMEWORK


def titles() -> list[str]:
    return [load(name).title for name in _SUPPORTED]
