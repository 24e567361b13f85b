"""`xformers.ops.memory_efficient_attention`."""

from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch.ecosystem.fused import attention, refusing
from samedevice.pytorch.ecosystem.fused.attention_kernel import Operands, Options
from samedevice.pytorch.ecosystem.xformers import biases, checks, cutlass, flash
from samedevice.pytorch.ecosystem.xformers.kernels import Inputs, Kernel
from samedevice.runtime import limits

__all__ = [
    "AttentionOp",
    "MemoryEfficientAttentionCutlassFwdFlashBwOp",
    "MemoryEfficientAttentionCutlassOp",
    "MemoryEfficientAttentionFlashAttentionOp",
    "memory_efficient_attention",
    "memory_efficient_attention_forward",
]

AttentionOp = tuple[type[Kernel] | None, type[Kernel] | None]

MemoryEfficientAttentionCutlassOp = (cutlass.FwOp, cutlass.BwOp)
MemoryEfficientAttentionCutlassFwdFlashBwOp = (cutlass.FwOp, flash.BwOp)
MemoryEfficientAttentionFlashAttentionOp = (flash.FwOp, flash.BwOp)


def memory_efficient_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: AttentionOp | None = None,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    chosen = op or (None, None)
    for kernel in chosen:
        if kernel is not None and not issubclass(kernel, Kernel):
            raise limits.cannot_simulate(f"xformers' kernel {kernel.__name__}; leave out `op`")
    given = Inputs(query, key, value, attn_bias, p, output_dtype)
    refusing.refuse("memory_efficient_attention", checks.tensors_of(given), checks.of_call(given, chosen))
    band = attn_bias.band() if isinstance(attn_bias, biases.AttentionBias) else biases.Band()
    options = Options(float(query.size(-1) ** -0.5 if scale is None else scale), float(p), *band)
    output = attention.attend(_operands(checks.with_heads(given)), options)[0]
    return output.view(*query.shape[:-1], value.size(-1)).to(output_dtype or query.dtype)


def memory_efficient_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: type[Kernel] | None = None,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    with torch.no_grad():
        return memory_efficient_attention(
            query.detach(),
            key.detach(),
            value.detach(),
            attn_bias,
            p,
            scale,
            op=(op, None),
            output_dtype=output_dtype,
        )


def _operands(inputs: Inputs) -> Operands:
    query, key, value, bias = inputs.query, inputs.key, inputs.value, inputs.dense_bias
    if query.dim() == 5:  # groups of heads
        query, key, value = query.flatten(2, 3), key.flatten(2, 3), value.flatten(2, 3)
        bias = None if bias is None else bias.flatten(1, 2)
    if not isinstance(inputs.attn_bias, biases.Blocks):
        return Operands(query, key, value, bias)
    queries, keys = inputs.attn_bias.q_seqinfo, inputs.attn_bias.k_seqinfo
    return Operands(query, key, value, None, None, queries.seqstart, keys.seqstart, keys.seqlen)
