"""Fused attention. One stand-in serves for all of CUDA's kernels; like them, it keeps no score matrix."""

import math
from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch import engine_errors
from samedevice.pytorch.engine.dtype_groups import HALF_PRECISION_DTYPES
from samedevice.pytorch.engine.stand_ins.random import keep_mask, next_seed
from samedevice.pytorch.engine.stand_ins.registry import stands_in_for

_LARGEST_FLASH_HEAD = 256
_LOGSUMEXP_ALIGNMENT = 32


def _fusable(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> bool:
    tensors = (query, key, value)
    return (
        all(
            tensor.dim() == 4
            and not tensor.is_nested
            and tensor.stride(-1) == 1
            and tensor.dtype == query.dtype
            for tensor in tensors
        )
        and query.size(0) == key.size(0) == value.size(0)
        and key.size(1) == value.size(1)
        and query.size(-1) == key.size(-1)
        and 0 not in (*query.shape, *key.shape, *value.shape)
        and (mask is None or mask.dim() in (2, 3, 4))
    )


def can_use_efficient(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> bool:
    """Whether CUDA's memory-efficient kernel would take these arguments."""
    return (
        torch.backends.cuda.mem_efficient_sdp_enabled()
        and _fusable(query, key, value, mask)
        and query.dtype in (torch.float, *HALF_PRECISION_DTYPES)
        and query.size(1) == key.size(1)
        and all(tensor.size(-1) * tensor.element_size() % 16 == 0 for tensor in (query, value))
    )


def _suits_tensor_cores(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, grouped: bool
) -> bool:
    return (
        _fusable(query, key, value, mask)
        and query.dtype in HALF_PRECISION_DTYPES
        and (query.size(1) % key.size(1) == 0 if grouped else query.size(1) == key.size(1))
        and query.size(-1) <= _LARGEST_FLASH_HEAD
    )


def can_use_flash(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool, grouped: bool
) -> bool:
    """Whether CUDA's flash kernel would take these arguments."""
    return (
        torch.backends.cuda.flash_sdp_enabled()
        and mask is None
        and _suits_tensor_cores(query, key, value, mask, grouped)
        and query.size(-1) == value.size(-1)
        and not (causal and query.size(2) != key.size(2))
    )


def can_use_cudnn(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, grouped: bool) -> bool:
    return (
        torch._C._get_cudnn_sdp_enabled()
        and _suits_tensor_cores(query, key, value, mask, grouped)
        and query.size(-1) % 8 == value.size(-1) % 8 == 0
    )


@stands_in_for("_fused_sdp_choice", keys=("CUDA", "NestedTensorCUDA"))
def _choose(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    _dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> int:
    if (
        can_use_efficient(query, key, value, mask)
        or can_use_flash(query, key, value, mask, causal, enable_gqa)
        or can_use_cudnn(query, key, value, mask, enable_gqa)
    ):
        return int(torch._C._SDPBackend.EFFICIENT_ATTENTION)
    if torch.backends.cuda.math_sdp_enabled() or query.is_nested:
        return int(torch._C._SDPBackend.MATH)
    raise engine_errors.refusal(RuntimeError("No available kernel. Aborting execution."))


def _per_query_head(tensor: Tensor, query: Tensor) -> Tensor:
    return tensor.float().repeat_interleave(query.size(1) // tensor.size(1), dim=1)


def _scores(query: Tensor, key: Tensor, bias: Tensor | None, causal: bool, scale: float) -> Tensor:
    scores = (query.float() * scale) @ _per_query_head(key, query).mT
    if bias is not None:
        scores += bias
    if causal:
        scores.masked_fill_(scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu_(1), -math.inf)
    return scores


def _weights(scores: Tensor) -> Tensor:
    """A row with every key masked attends to nothing."""
    return scores.softmax(-1).masked_fill_(scores.amax(-1, keepdim=True) == -math.inf, 0)


def _dropout_scale(weights: Tensor, drop: float, seed: Tensor) -> Tensor | float:
    if not drop:
        return 1.0
    return keep_mask(weights, 1 - drop, torch.Generator().manual_seed(int(seed))) * (
        1 / (1 - drop) if drop < 1 else 0.0
    )


def _suits_cpu_kernel(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, drop: float) -> bool:
    return not drop and bias is None and query.size(1) == key.size(1) and query.size(-1) == value.size(-1)


@stands_in_for("_scaled_dot_product_efficient_attention")
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    keep_logsumexp: bool,
    drop: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    batch, heads, length, width = query.shape
    scale = width**-0.5 if scale is None else scale
    seed = query.new_full((), next_seed() if drop else 0, dtype=torch.long)
    padded = -(-length // _LOGSUMEXP_ALIGNMENT) * _LOGSUMEXP_ALIGNMENT
    kept = query.new_zeros((batch, heads, padded if keep_logsumexp else 0), dtype=torch.float)
    if _suits_cpu_kernel(query, key, value, bias, drop):
        result, logsumexp = torch._scaled_dot_product_flash_attention_for_cpu(
            query, key, value, 0.0, causal, scale=scale
        )
        if keep_logsumexp:
            kept[..., :length] = logsumexp
    else:  # backward starts from the scores again
        weights = _weights(_scores(query, key, bias, causal, scale))
        result = (weights * _dropout_scale(weights, drop, seed)) @ _per_query_head(value, query)
    return _heads_inside(result, query), kept, seed, seed.new_zeros(())


def _heads_inside(tensor: Tensor, like: Tensor) -> Tensor:
    """CUDA's kernels store batch, position, head, in that order, and `view` can tell."""
    return tensor.to(like.dtype).transpose(1, 2).contiguous().transpose(1, 2)


@stands_in_for("_scaled_dot_product_efficient_attention_backward")
def _attend_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    result: Tensor,
    logsumexp: Tensor,
    seed: Tensor,
    _offset: Tensor,
    drop: float,
    wanted: list[bool],
    causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    scale = query.size(-1) ** -0.5 if scale is None else scale
    if _suits_cpu_kernel(query, key, value, bias, drop) and logsumexp.numel():
        backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
        logsumexp = _heads_inside(logsumexp[..., : query.size(2)], logsumexp)
        grads = backward(grad, query, key, value, result, logsumexp, 0.0, causal, scale=scale)
        return *(_heads_inside(gradient, query) for gradient in grads), None
    weights = _weights(_scores(query, key, bias, causal, scale))
    dropped = _dropout_scale(weights, drop, seed)
    grad_weights = (grad.float() @ _per_query_head(value, query).mT) * dropped
    grad_scores = weights * (grad_weights - (grad_weights * weights).sum(-1, keepdim=True))

    def per_key_head(tensor: Tensor) -> Tensor:
        return _heads_inside(tensor.unflatten(1, (key.size(1), -1)).sum(2), query)

    return (
        _heads_inside(grad_scores @ _per_query_head(key, query) * scale, query),
        per_key_head(grad_scores.mT @ query.float() * scale),
        per_key_head((weights * dropped).mT @ grad.float()),
        grad_scores.sum_to_size(bias.shape).to(bias.dtype) if bias is not None and wanted[3] else None,
    )
