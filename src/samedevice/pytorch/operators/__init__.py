"""Stand-ins: what CUDA's kernels do and the CPU's do not, composed from other operators."""

from samedevice.pytorch.operators import (
    attention,
    cells,
    normalization,
    precision,
    random,
    recurrent,
    storage,
)
from samedevice.pytorch.operators.precision import widened_stand_in
from samedevice.pytorch.operators.registry import extra_routes, is_routed, stand_in_for

__all__ = [
    "attention",
    "cells",
    "extra_routes",
    "is_routed",
    "normalization",
    "precision",
    "random",
    "recurrent",
    "stand_in_for",
    "storage",
    "widened_stand_in",
]
