"""`flash_attn.ops.triton.layer_norm`: dropout, a residual sum and a normalisation in one call."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from samedevice.pytorch.ecosystem.fused import refusing
from samedevice.runtime import limits

__all__ = ["RMSNorm", "layer_norm_fn", "rms_norm_fn"]

_KERNEL_POSITIONS = {"x": 0, "weight": 2, "bias": 3, "residual": 4, "rowscale": 10}


def layer_norm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    x1: Tensor | None = None,
    weight1: Tensor | None = None,
    bias1: Tensor | None = None,
    eps: float = 1e-6,
    dropout_p: float = 0.0,
    rowscale: Tensor | None = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    zero_centered_weight: bool = False,
    is_rms_norm: bool = False,
    return_dropout_mask: bool = False,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    residual_out: Tensor | None = None,
) -> Any:
    if return_dropout_mask or any(each is not None for each in (x1, weight1, bias1, out, residual_out)):
        raise limits.cannot_simulate(
            "flash-attn's fused normalisation with a parallel branch, `out` or `return_dropout_mask`"
        )
    given = {"x": x, "weight": weight, "bias": bias, "residual": residual, "rowscale": rowscale}
    refusing.refuse("layer_norm_fn", given, refusing.beyond_triton(given, _KERNEL_POSITIONS))
    home = refusing.home_of(x, weight)
    total = x.to(home, torch.float32)
    if rowscale is not None:
        total = total * rowscale.to(home).view(*x.shape[:-1], 1)
    if dropout_p:
        total = functional.dropout(total, dropout_p)
    if residual is not None:
        total = total + residual.to(home)
    centred = total if is_rms_norm else total - total.mean(-1, keepdim=True)
    gain = weight.to(home, torch.float32) + (1 if zero_centered_weight else 0)
    result = centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + eps) * gain
    if bias is not None:
        result = result + bias.to(home)
    result = result.to(out_dtype or x.dtype)
    if not prenorm:
        return result
    if residual is not None:
        return result, total.to(residual.dtype)
    return result, total if residual_in_fp32 else total.to(x.dtype)


def rms_norm_fn(*args: Any, **kwargs: Any) -> Any:
    return layer_norm_fn(*args, **kwargs | {"is_rms_norm": True})


class RMSNorm(torch.nn.Module):
    def __init__(
        self,
        hidden_size: int,
        eps: float = 1e-5,
        dropout_p: float = 0.0,
        zero_centered_weight: bool = False,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.eps, self.zero_centered_weight = eps, zero_centered_weight
        self.drop = torch.nn.Dropout(dropout_p) if dropout_p > 0 else None
        self.weight = torch.nn.Parameter(torch.empty(hidden_size, device=device, dtype=dtype))
        self.register_parameter("bias", None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.constant_(self.weight, 0 if self.zero_centered_weight else 1)

    def forward(
        self, x: Tensor, residual: Tensor | None = None, prenorm: bool = False, residual_in_fp32: bool = False
    ) -> Any:
        return rms_norm_fn(
            x,
            self.weight,
            self.bias,
            residual,
            eps=self.eps,
            dropout_p=self.drop.p if self.drop is not None and self.training else 0.0,
            prenorm=prenorm,
            residual_in_fp32=residual_in_fp32,
            zero_centered_weight=self.zero_centered_weight,
        )
