"""How the torch releases that we support differ. The C++ core has its own few, under TORCH_RELEASE."""

import torch

from samedevice.pytorch.toolchain import RELEASE

HAS_CUDA_LIBRARIES = bool(torch._C._has_cuda)

CudaError: type[Exception] = getattr(torch, "AcceleratorError", RuntimeError)
MissingDtypeError: type[Exception] = NotImplementedError if RELEASE >= (2, 8) else RuntimeError

GENERATED_CHECK_WORDING = (
    "got {other.name} is on {other.device}, different from other tensors on {first.device} "
    "(when checking argument in method {wrapper})"
    if RELEASE >= (2, 8)
    else "found at least two devices, {first.device} and {other.device}! "
    "(when checking argument for argument {other.name} in method {wrapper})"
)

# Before this, `torch.Generator("cuda")` did not ask the hooks.
GENERATORS_USE_HOOKS = RELEASE >= (2, 7)

# Composite operators that have had a kernel for integer exponents since 2.11.
LDEXP_KERNELS = ("ldexp.Tensor", "ldexp_", "ldexp.out") if RELEASE >= (2, 11) else ()

# Before this, pinning was an operator with a CUDA kernel rather than a matter for the hooks.
PINNING_USES_HOOKS = RELEASE >= (2, 5)


def lacks(name: str) -> bool:
    return False
