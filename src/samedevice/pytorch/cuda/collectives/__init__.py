"""torch.distributed and torch.multiprocessing on virtual GPUs.

Only the entry points are put in place at start-up. The rest is imported, and compiled, on first use.
"""

import importlib

import torch

from samedevice.model.findings import Finding
from samedevice.pytorch.cuda.collectives import process_groups
from samedevice.runtime import failures


def install() -> None:
    if torch.distributed.is_available():
        process_groups.install()
        failures.add_diagnoser(_diagnose)


def build() -> None:
    """Compile now what the first process group or shared tensor would."""
    if torch.distributed.is_available():
        importlib.import_module(f"{__name__}.core")


def _diagnose(error: BaseException) -> Finding | None:
    from samedevice.pytorch.diagnose.distributed import diagnose

    return diagnose(error)
