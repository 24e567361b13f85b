"""Stand-ins: what CUDA's kernels do and the CPU's do not, composed from other operators."""

from samedevice.pytorch.operators import (  # noqa: F401 (each registers its stand-ins)
    attention,
    cells,
    convolution,
    normalization,
    optimizers,
    precision,
    random,
    recurrent,
    storage,
)
from samedevice.pytorch.operators.precision import widened_stand_in
from samedevice.pytorch.operators.registry import extra_routes, is_routed, stand_in_for

__all__ = ["extra_routes", "is_routed", "stand_in_for", "widened_stand_in"]
