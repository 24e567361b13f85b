"""torch.distributed and torch.multiprocessing on virtual GPUs.

Only the entry points are put in place at start-up. The rest is imported, and compiled, on first use.
"""

import importlib

import torch

from samedevice.findings.model import Finding
from samedevice.pytorch.distributed import entries
from samedevice.session import failures


def install() -> None:
    if torch.distributed.is_available():
        entries.install()
        failures.add_diagnoser(_diagnose)


def build() -> None:
    """Compile now what the first process group or shared tensor would."""
    if torch.distributed.is_available():
        importlib.import_module(f"{__name__}.native")


def _diagnose(error: BaseException) -> Finding | None:
    from samedevice.pytorch.distributed.diagnosis import diagnose

    return diagnose(error)
