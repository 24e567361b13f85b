"""`flash_attn_with_kvcache`, which appends to a cache of keys and values, and attends to it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from samedevice.pytorch.ecosystem.flash_attn import checks, rotary
from samedevice.pytorch.ecosystem.flash_attn.interface import Choices, Window
from samedevice.pytorch.ecosystem.fused import attention, attention_kernel, operators, refusing
from samedevice.pytorch.ecosystem.fused.attention_kernel import Operands, Options
from samedevice.pytorch.ecosystem.fused.placeholders import placeholders

__all__ = ["flash_attn_with_kvcache"]


class _Tensors(NamedTuple):
    """A call's tensors, under the names that the library's messages give them."""

    q: Tensor
    kcache: Tensor
    vcache: Tensor
    k: Tensor | None
    v: Tensor | None
    rotary_cos: Tensor | None
    rotary_sin: Tensor | None
    seqlens_k: Tensor | None
    cache_batch_idx: Tensor | None
    leftpad_k: Tensor | None
    block_table: Tensor | None
    alibi_slopes: Tensor | None


_NAMES = _Tensors._fields


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    if isinstance(cache_seqlens, int):
        cache_seqlens = torch.full(
            (k_cache.size(0),), cache_seqlens, dtype=torch.int32, device=k_cache.device
        )
    places = cache_seqlens, cache_batch_idx, cache_leftpad, block_table
    tensors = (q, k_cache, v_cache, k, v, rotary_cos, rotary_sin, *places, alibi_slopes)
    given = dict(zip(_NAMES, tensors, strict=True))
    refusing.refuse("flash_attn_with_kvcache", given, checks.of_cache(given))
    options = Choices(0.0, softmax_scale, causal, window_size, softcap, alibi_slopes).options(q)
    home = refusing.home_of(q, k_cache, v_cache)
    gathered: list[Any] = [refusing.moved(tensor, home) for tensor in tensors]
    with torch.no_grad():
        output, logsumexp = _attend_to_cache(rotary_interleaved, *gathered, *options)
        for cache, written in (k_cache, gathered[1]), (v_cache, gathered[2]):
            if written is not cache:
                cache.copy_(written)
    return (output, logsumexp) if return_softmax_lse else output


def _allocate(_interleaved: bool, q: Tensor, *_rest: Any) -> tuple[Tensor, Tensor]:
    return q.new_empty(q.shape), q.new_empty((q.size(0), q.size(2), q.size(1)), dtype=torch.float32)


def _compute(interleaved: bool, *call: Any) -> tuple[Tensor, Tensor]:
    tensors, options = _Tensors(*call[: len(_NAMES)]), Options(*call[len(_NAMES) :])
    output, logsumexp = _allocate(interleaved, *call)
    written = () if tensors.k is None else tensors[1:3]
    if not placeholders.stand_for((output, logsumexp, *written), tensors[:3]):
        for number in range(len(output)):
            operands = _append(tensors, number, interleaved, options)
            results = output[number : number + 1], logsumexp[number : number + 1], output.new_empty(0)
            attention_kernel.forward(operands, options, 0, results)
    return output, logsumexp


def _append(tensors: _Tensors, number: int, interleaved: bool, options: Options) -> Operands:
    """Put one sequence's new keys and values in the cache, and return what it attends with."""
    pages = 1 if tensors.block_table is None else tensors.block_table.size(1)
    held = pages * tensors.kcache.size(1) if tensors.seqlens_k is None else int(tensors.seqlens_k[number])
    added = 0 if tensors.k is None else tensors.k.size(1)
    rows, positions = attention_kernel.paged(tensors.kcache, _pages_of(tensors, number), held + added)
    query = tensors.q[number]
    if tensors.k is not None and tensors.v is not None:
        key, cos, sin = tensors.k[number], tensors.rotary_cos, tensors.rotary_sin
        if cos is not None and sin is not None:
            key = rotary.rotated(key, cos, sin, held + torch.arange(added), interleaved)
            has_order = options.before >= 0 or options.after >= 0  # or else all queries are at one position
            query = rotary.rotated(query, cos, sin, held + torch.arange(len(query)) * has_order, interleaved)
        for cache, new in (tensors.kcache, key), (tensors.vcache, tensors.v[number]):
            cache[rows[held:], positions[held:]] = new.to(cache.dtype)
    first = 0 if tensors.leftpad_k is None else int(tensors.leftpad_k[number])
    keys, values = (cache[rows[first:], positions[first:]].unsqueeze(0) for cache in tensors[1:3])
    slopes = tensors.alibi_slopes
    if slopes is not None and slopes.dim() == 2:
        slopes = slopes[number]
    return Operands(query.unsqueeze(0), keys, values, None, slopes)


def _pages_of(tensors: _Tensors, number: int) -> Tensor:
    """A cache that is not paged has one page for each sequence."""
    if tensors.block_table is not None:
        return tensors.block_table[number]
    if tensors.cache_batch_idx is not None:
        return tensors.cache_batch_idx[number : number + 1]
    return torch.tensor([number])


_attend_to_cache = operators.define(
    "attention_to_cache(bool interleaved, Tensor q, Tensor(a!) kcache, Tensor(b!) vcache, "
    + "".join(f"Tensor? {name}, " for name in _NAMES[3:])
    + f"{attention.OPTIONS_SCHEMA}) -> (Tensor, Tensor)",
    _compute,
    _allocate,
)
