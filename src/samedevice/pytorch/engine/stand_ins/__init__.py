"""Stand-ins: what CUDA's kernels do and the CPU's do not, composed from other operators."""

from samedevice.pytorch.engine.stand_ins import (
    attention,  # noqa: F401 (each registers its stand-ins)
    cells,  # noqa: F401 (each registers its stand-ins)
    convolution,  # noqa: F401 (each registers its stand-ins)
    normalization,  # noqa: F401 (each registers its stand-ins)
    optimizers,  # noqa: F401 (each registers its stand-ins)
    precision,  # noqa: F401 (each registers its stand-ins)
    random,  # noqa: F401 (each registers its stand-ins)
    recurrent,  # noqa: F401 (each registers its stand-ins)
    storage,  # noqa: F401 (each registers its stand-ins)
)
from samedevice.pytorch.engine.stand_ins.precision import widened_stand_in
from samedevice.pytorch.engine.stand_ins.registry import extra_routes, is_routed, stand_in_for

__all__ = ["extra_routes", "is_routed", "stand_in_for", "widened_stand_in"]
