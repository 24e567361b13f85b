"""Random operators that take no generator, and so would draw from the CPU's, or whose range differs."""

import torch
from torch import Tensor

from samedevice.pytorch.engine import core
from samedevice.pytorch.engine.stand_ins.invocation import Invocation
from samedevice.pytorch.engine.stand_ins.registry import ANY_GPU, stands_in_for, wraps


def next_seed() -> int:
    """A draw from the current GPU's random state."""
    return torch.ops.samedevice.next_seed()


def keep_mask(like: Tensor, keep: float, generator: torch.Generator) -> Tensor:
    return torch.empty_like(like, dtype=torch.bool).bernoulli_(keep, generator=generator)


@stands_in_for("_fused_dropout")
def _fused_dropout(tensor: Tensor, keep: float, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    mask = keep_mask(tensor, keep, generator)
    return _masked_scale(tensor, mask, 1 / keep if keep else 0.0), mask.view(torch.uint8)


@stands_in_for("native_dropout", keys=ANY_GPU)
def _dropout(tensor: Tensor, drop: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return tensor.clone(), torch.ones_like(tensor, dtype=torch.bool)
    use_cpus = core.draws_from_cpu_generator()
    generator = torch.default_generator if use_cpus else torch.Generator().manual_seed(next_seed())
    result, mask = _fused_dropout(tensor, 1 - drop, generator)
    return result, mask.view(torch.bool)


@stands_in_for("_masked_scale")
def _masked_scale(tensor: Tensor, mask: Tensor, scale: float) -> Tensor:
    return (tensor * mask).mul_(scale)


@wraps("exponential", when=lambda call: call.tensors[0].dtype == "Half")
def _never_zero(call: Invocation) -> Tensor:
    """CUDA's least draw is half of float32's epsilon, so Gumbel noise, its logarithm, is finite there."""
    return call.run().clamp_min_(torch.finfo(torch.float).eps / 2 / call.lambd)
