"""The parts of `xformers.ops` that models import beside its attention, as DINOv2 does."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

__all__ = ["SwiGLU", "index_select_cat", "scaled_index_add", "swiglu", "unbind"]


def unbind(x: Tensor, dim: int) -> tuple[Tensor, ...]:
    return x.unbind(dim)


def index_select_cat(sources: Sequence[Tensor], indices: Sequence[Tensor]) -> Tensor:
    return torch.cat(
        [source.index_select(0, index).flatten() for source, index in zip(sources, indices, strict=True)]
    )


def scaled_index_add(
    input: Tensor, index: Tensor, source: Tensor, scaling: Tensor | None = None, alpha: float = 1.0
) -> Tensor:
    scaled = source if scaling is None else source * scaling
    result = input.index_add(0, index, scaled.to(input.dtype), alpha=alpha)
    input.data.copy_(result.detach())  # the real kernel works in place
    return result


def swiglu(
    x: Tensor,
    w1: Tensor,
    b1: Tensor | None,
    w2: Tensor,
    b2: Tensor | None,
    w3: Tensor,
    b3: Tensor | None,
    *,
    op: Any = None,
) -> Tensor:
    linear = nn.functional.linear
    return linear(nn.functional.silu(linear(x, w1, b1)) * linear(x, w2, b2), w3, b3)


class SwiGLU(nn.Module):
    """Its layers have the library's names, which checkpoints use."""

    def __init__(
        self,
        in_features: int,
        hidden_features: int,
        out_features: int | None = None,
        bias: bool = True,
        *,
        _pack_weights: bool = True,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features or in_features
        self.hidden_features, self.op = hidden_features or in_features, None
        self.w12 = nn.Linear(in_features, 2 * self.hidden_features, bias) if _pack_weights else None
        if not _pack_weights:
            self.w1 = nn.Linear(in_features, self.hidden_features, bias)
            self.w2 = nn.Linear(in_features, self.hidden_features, bias)
        self.w3 = nn.Linear(self.hidden_features, self.out_features, bias)

    def forward(self, x: Tensor) -> Tensor:
        gate, signal = (self.w1(x), self.w2(x)) if self.w12 is None else self.w12(x).chunk(2, -1)
        return self.w3(nn.functional.silu(gate) * signal)
