"""flash-attn's forward and backward passes by themselves, from which ring attention is built."""

import torch
from torch import Tensor

from samedevice.pytorch.ecosystem.flash_attn import interface
from samedevice.pytorch.ecosystem.flash_attn.interface import Choices, Packing
from samedevice.pytorch.ecosystem.fused import attention
from samedevice.pytorch.ecosystem.fused.attention_kernel import Operands
from samedevice.runtime import limits

__all__ = [
    "_flash_attn_backward",
    "_flash_attn_forward",
    "_flash_attn_varlen_backward",
    "_flash_attn_varlen_forward",
    "_wrapped_flash_attn_backward",
    "_wrapped_flash_attn_forward",
    "_wrapped_flash_attn_varlen_backward",
    "_wrapped_flash_attn_varlen_forward",
]


def _flash_attn_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    return_softmax: bool,
) -> tuple[Tensor, ...]:
    window = window_size_left, window_size_right
    choices = Choices(dropout_p, softmax_scale, causal, window, softcap, alibi_slopes, return_softmax)
    with torch.no_grad():
        return interface.attend_in_batch("_flash_attn_forward", q, k, v, choices)


def _flash_attn_varlen_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int = -1,
    window_size_right: int = -1,
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    return_softmax: bool = False,
    block_table: Tensor | None = None,
    leftpad_k: Tensor | None = None,
    seqused_k: Tensor | None = None,
    zero_tensors: bool = False,
) -> tuple[Tensor, ...]:
    if leftpad_k is not None:
        raise limits.cannot_simulate("`leftpad_k` in flash-attn's `_flash_attn_varlen_forward`")
    window = window_size_left, window_size_right
    choices = Choices(dropout_p, softmax_scale, causal, window, softcap, alibi_slopes, return_softmax)
    packing = Packing(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, block_table, seqused_k)
    with torch.no_grad():
        return interface.attend_packed("_flash_attn_varlen_forward", q, k, v, packing, choices)


def _flash_attn_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
) -> Tensor:
    window = window_size_left, window_size_right
    choices = Choices(dropout_p, softmax_scale, causal, window, softcap, alibi_slopes)
    operands = Operands(q, k, v, None, alibi_slopes)
    return _differentiate(operands, choices, (dout, out, softmax_lse), rng_state, (dq, dk, dv))


def _flash_attn_varlen_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
    zero_tensors: bool = False,
) -> Tensor:
    window = window_size_left, window_size_right
    choices = Choices(dropout_p, softmax_scale, causal, window, softcap, alibi_slopes)
    operands = Packing(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k).operands(q, k, v, alibi_slopes)
    upstream = dout.unsqueeze(0), out.unsqueeze(0), softmax_lse.unsqueeze(0)
    return _differentiate(operands, choices, upstream, rng_state, (dq, dk, dv)).squeeze(0)


@torch.no_grad()
def _differentiate(
    operands: Operands,
    choices: Choices,
    upstream: tuple[Tensor, Tensor, Tensor],
    state: Tensor | None,
    targets: tuple[Tensor | None, ...],
) -> Tensor:
    """Write the gradients to `targets`. The result is each row's product of the output and its gradient."""
    operands = attention.gathered(operands)
    if state is None:
        state = operands.query.new_zeros(2, dtype=torch.int64)
    gradients = attention.backward(False, *upstream, state, *operands, *choices.options(operands.query))
    for target, gradient in zip(targets, gradients[:3], strict=True):
        if target is not None:
            target.copy_(gradient.view_as(target))
    return (upstream[0] * upstream[1]).sum(-1, dtype=torch.float32).transpose(1, 2)


_wrapped_flash_attn_forward = _flash_attn_forward
_wrapped_flash_attn_varlen_forward = _flash_attn_varlen_forward
_wrapped_flash_attn_backward = _flash_attn_backward
_wrapped_flash_attn_varlen_backward = _flash_attn_varlen_backward
