"""Fused attention. Like CUDA's three kernels, the stand-ins keep no score matrix for the backward pass.

They compute the same, and differ in what they return and in its layout.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samedevice.pytorch import releases
from samedevice.pytorch.engine.memory_order import in_order, in_order_of, noting_change
from samedevice.pytorch.engine.stand_ins.half_products import SLOW_DTYPES
from samedevice.pytorch.engine.stand_ins.random import keep_mask, next_seed
from samedevice.pytorch.engine.stand_ins.registry import stands_in_for

_LOGSUMEXP_ALIGNMENT = 32
_HEADS_INSIDE = (0, 2, 1, 3)  # batch, position, head, feature


class _Attention(NamedTuple):
    """A call's arguments."""

    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    drop: float
    causal: bool
    scale: float | None

    @property
    def factor(self) -> float:
        return self.query.size(-1) ** -0.5 if self.scale is None else self.scale

    @property
    def suits_cpu_kernel(self) -> bool:
        bias = self.bias
        takes_bias = bias is None or (
            bias.stride(-1) == 1 and bias.size(-1) == self.key.size(2) and not self.causal
        )
        return takes_bias and not self.drop and self.query.size(3) == self.value.size(3)

    def per_query_head(self, tensor: Tensor) -> Tensor:
        sharing = self.query.size(1) // tensor.size(1)
        return tensor if sharing == 1 else tensor.repeat_interleave(sharing, dim=1)

    def per_own_head(self, gradient: Tensor, tensor: Tensor) -> Tensor:
        """The sum for each of `tensor`'s heads of a gradient for each of the query's."""
        heads = tensor.size(1)
        return gradient if gradient.size(1) == heads else gradient.unflatten(1, (heads, -1)).sum(2)

    def weights(self) -> Tensor:
        scores = (self.query.float() * self.factor) @ self.per_query_head(self.key).float().mT
        if self.bias is not None:
            scores += self.bias
        if self.causal:
            scores.masked_fill_(scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu_(1), -math.inf)
        # A row with every key masked attends to nothing.
        return scores.softmax(-1).masked_fill_(scores.amax(-1, keepdim=True) == -math.inf, 0)

    def dropout_scale(self, weights: Tensor, seed: Tensor) -> Tensor | float:
        if not self.drop:
            return 1.0
        kept = keep_mask(weights, 1 - self.drop, torch.Generator().manual_seed(int(seed)))
        return kept * (1 / (1 - self.drop) if self.drop < 1 else 0.0)


def _computable(tensor: Tensor | None) -> Tensor | None:
    """In float32, if this processor multiplies slowly in the tensor's own dtype."""
    return tensor.float() if tensor is not None and tensor.dtype in SLOW_DTYPES else tensor


def _forward(call: _Attention) -> tuple[Tensor, Tensor, Tensor]:
    """The result, laid out as on a CPU, each row's log-sum-exp, and the seed of the dropout."""
    query, key, value = call.query, call.per_query_head(call.key), call.per_query_head(call.value)
    seed = query.new_full((), next_seed() if call.drop else 0, dtype=torch.long)
    if call.suits_cpu_kernel:
        kernel = torch._scaled_dot_product_flash_attention_for_cpu
        *operands, bias = map(_computable, (query, key, value, call.bias))
        result, logsumexp = kernel(*operands, 0.0, call.causal, attn_mask=bias, scale=call.factor)
        return result.to(query.dtype), logsumexp, seed
    weights = call.weights()
    result = (weights * call.dropout_scale(weights, seed)) @ value.float()
    unused = query.new_zeros(query.shape[:3], dtype=torch.float)  # backward starts from the scores again
    return result.to(query.dtype), unused, seed


def _backward(
    call: _Attention, grad: Tensor, result: Tensor, logsumexp: Tensor | None, seed: Tensor
) -> list[Tensor]:
    """The gradients of query, key and value."""
    if not call.suits_cpu_kernel or logsumexp is None or not logsumexp.numel():
        return _backward_from_scores(call, grad, seed)[:3]
    operands = call.query, call.per_query_head(call.key), call.per_query_head(call.value)
    gradients = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default(
        *map(_computable, (grad, *operands, result)),
        *(in_order(logsumexp, _HEADS_INSIDE[:3]), 0.0, call.causal),
        attn_mask=_computable(call.bias),
        scale=call.factor,
    )
    return [summed.to(grad.dtype) for summed in map(call.per_own_head, gradients, call[:3])]


def _backward_from_scores(call: _Attention, grad: Tensor, seed: Tensor) -> list[Tensor]:
    """Those three, and the gradient of the scores."""
    query, key, value = (call.per_query_head(tensor).float() for tensor in call[:3])
    weights = call.weights()
    dropped = call.dropout_scale(weights, seed)
    grad_weights = (grad.float() @ value.mT) * dropped
    grad_scores = weights * (grad_weights - (grad_weights * weights).sum(-1, keepdim=True))
    gradients = (
        grad_scores @ key * call.factor,
        call.per_own_head(grad_scores.mT @ query * call.factor, call.key),
        call.per_own_head((weights * dropped).mT @ grad.float(), call.value),
    )
    return [*(gradient.to(call.query.dtype) for gradient in gradients), grad_scores]


def _like_inputs(call: _Attention, gradients: list[Tensor]) -> tuple[Tensor, ...]:
    return tuple(map(in_order_of, call[:3], gradients))


@stands_in_for("_scaled_dot_product_efficient_attention")
def _efficient(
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
    result, logsumexp, seed = _forward(_Attention(query, key, value, bias, drop, causal, scale))
    batch, heads, length, _ = query.shape
    padded = -(-length // _LOGSUMEXP_ALIGNMENT) * _LOGSUMEXP_ALIGNMENT
    kept = query.new_zeros((batch, heads, padded if keep_logsumexp else 0), dtype=torch.float)
    if keep_logsumexp:
        kept[..., :length] = logsumexp
    return noting_change(result, in_order(result, _HEADS_INSIDE)), kept, seed, seed.new_zeros(())


@stands_in_for("_scaled_dot_product_efficient_attention_backward")
def _efficient_backward(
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
) -> tuple[Tensor | None, ...]:
    call = _Attention(query, key, value, bias, drop, causal, scale)
    if bias is not None and wanted[3]:
        *gradients, grad_scores = _backward_from_scores(call, grad, seed)
        grad_bias = grad_scores.sum_to_size(bias.shape).to(bias.dtype)
    else:
        gradients, grad_bias = _backward(call, grad, result, logsumexp[..., : query.size(2)], seed), None
    return *(in_order(gradient, _HEADS_INSIDE) for gradient in gradients), grad_bias


def _flash_call(
    query: Tensor, key: Tensor, value: Tensor, drop: float, causal: bool, scale: float | None
) -> _Attention:
    """This kernel's causal mask ends at the last key, where the others' starts at the first."""
    queries, keys = query.size(2), key.size(2)
    if not causal or queries == keys:
        return _Attention(query, key, value, None, drop, causal, scale)
    bias = query.new_full((queries, keys), -math.inf).triu_(keys - queries + 1)
    return _Attention(query, key, value, bias, drop, False, scale)


@stands_in_for("_scaled_dot_product_flash_attention")
def _flash(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    drop: float = 0.0,
    causal: bool = False,
    _debug: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    result, logsumexp, seed = _forward(_flash_call(query, key, value, drop, causal, scale))
    lengths = None, None, query.size(2), key.size(2)
    result = noting_change(result, in_order_of(query, result))
    return result, logsumexp, *lengths, seed, seed.new_zeros(()), query.new_empty(0)


@stands_in_for("_scaled_dot_product_flash_attention_backward")
def _flash_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    result: Tensor,
    logsumexp: Tensor,
    *rest: Any,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    *_lengths, drop, causal, seed, _offset = rest
    call = _flash_call(query, key, value, drop, causal, scale)
    return _like_inputs(call, _backward(call, grad, result, logsumexp, seed))


@stands_in_for("_scaled_dot_product_cudnn_attention", when=lambda _: releases.HAS_CUDNN_ATTENTION)
def _cudnn(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    keep_logsumexp: bool,
    drop: float = 0.0,
    causal: bool = False,
    _debug: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    result, logsumexp, seed = _forward(_Attention(query, key, value, bias, drop, causal, scale))
    kept = logsumexp.unsqueeze(-1) if keep_logsumexp else None
    lengths = None, None, query.size(2), key.size(2)
    result = noting_change(result, in_order_of(query, result))
    return result, kept, *lengths, seed, seed.new_zeros(()), None


@stands_in_for("_scaled_dot_product_cudnn_attention_backward", when=lambda _: releases.HAS_CUDNN_ATTENTION)
def _cudnn_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    result: Tensor,
    logsumexp: Tensor | None,
    seed: Tensor,
    _offset: Tensor,
    bias: Tensor | None,
    *rest: Any,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    *_lengths, drop, causal = rest
    call = _Attention(query, key, value, bias, drop, causal, scale)
    logsumexp = None if logsumexp is None else logsumexp.squeeze(-1)
    return _like_inputs(call, _backward(call, grad, result, logsumexp, seed))
