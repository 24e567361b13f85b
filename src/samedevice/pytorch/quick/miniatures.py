"""Making a call on tiny tensors, to learn what only the CPU's own kernel knows.

Torch's meta kernels give shapes, but let wrong dtypes pass, and do not always lay a result out as the real
kernel does.
"""

import re
from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch.quick.cpu_call import CpuCall

_SIDE = 3  # equal sizes stay equal, so most calls stay valid
_MOST_DIMENSIONS = 8
_ABOUT_DTYPES = re.compile(r"dtype|scalar ?type|\btype\b|not implemented for", re.IGNORECASE)
# These kernels trust their callers, and would read beyond tensors that no longer fit together.
_UNCHECKED = re.compile(r"backward|_fused_|_ctc_loss|mkldnn|_embedding_bag|_fft_|_amp_")
_DIMENSIONS = re.compile(r"dims?\d?$")  # these arguments are no sizes

_refusals: dict[object, bool] = {}


def refuses_dtypes(call: CpuCall) -> bool:
    """Whether the CPU's kernel raises an error for the dtypes of these arguments."""
    dtypes = tuple(tensor.dtype for tensor in call.tensors())
    if set(dtypes) <= {torch.float32}:
        return False
    scalars = tuple(tensor.dim() == 0 for tensor in call.tensors())
    options = tuple(value for value in call.named.values() if isinstance(value, bool | torch.dtype))
    key = (call.operator, dtypes, scalars, options)
    if key not in _refusals:
        outcome = run(call)
        _refusals[key] = isinstance(outcome, Exception) and bool(_ABOUT_DTYPES.search(str(outcome)))
    return _refusals[key]


def run(call: CpuCall) -> list[Any] | Exception | None:
    """The results of the call in miniature, or its error. None if it cannot be tried."""
    if _UNCHECKED.search(call.operator) or any(each.dim() > _MOST_DIMENSIONS for each in call.tensors()):
        return None
    kept = {name: value for name, value in call.named.items() if _DIMENSIONS.match(name)}
    miniature = call.changed(_shrunk)
    miniature.named.update(kept)
    if "HxW" in miniature.named:  # group normalization is told the size of its input
        miniature.named["HxW"] = miniature.named["input"].shape[2:].numel()
    for argument in call.schema.arguments:
        if argument.name == "generator":
            miniature.named[argument.name] = torch.Generator()
        elif argument.is_out and isinstance(miniature.named[argument.name], Tensor):
            miniature.named[argument.name].resize_(0)
    random_state = torch.get_rng_state()
    try:
        return miniature.run()
    except Exception as error:
        return error
    finally:
        torch.set_rng_state(random_state)


def order_in_memory(tensor: Tensor) -> list[int]:
    """A tensor's dimensions, from the outermost to the innermost."""
    return sorted(range(tensor.dim()), key=lambda dim: (-tensor.stride(dim), -tensor.size(dim)))


def _shrunk(value: Any) -> Any:
    if type(value) is int:
        return min(value, _SIDE)
    if not isinstance(value, Tensor):
        return value
    sizes = [min(size, _SIDE) for size in value.shape]
    stored = [1 if stride == 0 else size for size, stride in zip(sizes, value.stride(), strict=True)]
    tensor = torch.empty_permuted(stored, order_in_memory(value), dtype=value.dtype, device="cpu")
    return tensor.fill_(0.5 if value.is_floating_point() else 0).expand(sizes)
