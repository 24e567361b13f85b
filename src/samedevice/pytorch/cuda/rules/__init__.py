"""What each CUDA operator accepts, what it says otherwise, and how it lays out its results.

Importing a module of this package enters its checks and wrappers in the engine's registry.
"""

from samedevice.pytorch.cuda.rules import (
    attention,
    batch_norm,
    capabilities,
    determinism,
    dtypes,
    fused_optimizers,
    layouts,
    placement,
    products,
    sizes,
    variants,
)

__all__ = [
    "attention",
    "batch_norm",
    "capabilities",
    "determinism",
    "dtypes",
    "fused_optimizers",
    "layouts",
    "placement",
    "products",
    "sizes",
    "variants",
]
