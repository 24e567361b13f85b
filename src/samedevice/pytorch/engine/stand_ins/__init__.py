"""Stand-ins: what CUDA's kernels do and the CPU's do not, composed from other operators.

Importing a module of this package enters its stand-ins in `registry`.
"""

from samedevice.pytorch.engine.stand_ins import (
    attention,
    cells,
    convolution,
    ctc,
    linear_algebra,
    normalization,
    optimizers,
    precision,
    random,
    recurrent,
    statistics,
    storage,
)

__all__ = [
    "attention",
    "cells",
    "convolution",
    "ctc",
    "linear_algebra",
    "normalization",
    "optimizers",
    "precision",
    "random",
    "recurrent",
    "statistics",
    "storage",
]
