"""flash-attn's rotary embeddings."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch.ecosystem.fused import refusing
from samedevice.pytorch.objections import Ground, Objection

__all__ = [
    "RotaryEmbedding",
    "apply_rotary",
    "apply_rotary_emb",
    "apply_rotary_emb_func",
    "apply_rotary_emb_kv_",
    "apply_rotary_emb_qkv_",
    "apply_rotary_emb_torch",
    "rotate_half",
]

_LARGEST_HEAD = 256
_KERNEL_POSITIONS = {"x": 0, "cos": 2, "sin": 3, "cu_seqlens": 4, "seqlen_offsets": 5}


def rotate_half(x: Tensor, interleaved: bool = False) -> Tensor:
    """Each pair of features turned by a right angle. A pair is two neighbours, or one from each half."""
    pair = -1 if interleaved else -2
    first, second = x.unflatten(-1, (-1, 2) if interleaved else (2, -1)).unbind(pair)
    return torch.stack((-second, first), pair).flatten(-2)


def apply_rotary_emb_torch(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    pair = -1 if interleaved else -2
    cos, sin = (torch.stack((table, table), pair).flatten(-2).unsqueeze(-2) for table in (cos, sin))
    turned, rest = x[..., : cos.size(-1)], x[..., cos.size(-1) :]
    return torch.cat((turned * cos + rotate_half(turned, interleaved) * sin, rest), -1)


def rotated(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, interleaved: bool) -> Tensor:
    """`positions` has a number for each of `x`'s tokens. One beyond the tables is not turned."""
    is_known = (positions < cos.size(0)).unsqueeze(-1)
    rows = positions.clamp(max=cos.size(0) - 1)
    cos, sin = torch.where(is_known, cos[rows].float(), 1), torch.where(is_known, sin[rows].float(), 0)
    return apply_rotary_emb_torch(x, cos.detach(), sin.detach(), interleaved).to(x.dtype)


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    offsets = seqlen_offsets if isinstance(seqlen_offsets, Tensor) else None
    given = {"x": x, "cos": cos, "sin": sin, "cu_seqlens": cu_seqlens, "seqlen_offsets": offsets}
    length = x.size(1) if cu_seqlens is None else max_seqlen
    first = seqlen_offsets if offsets is None else 0
    refusing.refuse("apply_rotary_emb", given, _objections(given, length, first))
    home = refusing.home_of(x, cos)
    positions = _positions(x, refusing.moved(offsets, home), refusing.moved(cu_seqlens, home), home) + first
    result = rotated(x.to(home), cos.to(home), sin.to(home), positions, interleaved)
    if inplace:  # the kernel writes behind autograd's back
        x.data.copy_(result.detach())
    return result


apply_rotary_emb_func = apply_rotary_emb


def apply_rotary(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
    interleaved: bool = False,
    inplace: bool = False,
    conjugate: bool = False,
) -> Tensor:
    sin = -sin if conjugate else sin
    return apply_rotary_emb(
        x.detach(), cos, sin, interleaved, inplace, seqlen_offsets, cu_seqlens, max_seqlen
    )


def apply_rotary_emb_qkv_(
    qkv: Tensor,
    cos: Tensor,
    sin: Tensor,
    cos_k: Tensor | None = None,
    sin_k: Tensor | None = None,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
    num_heads_q: int | None = None,
) -> Tensor:
    if num_heads_q is None or qkv.dim() == 5:
        q, k, v = qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2]
    else:
        first_value = (qkv.size(2) + num_heads_q) // 2
        q, k, v = qkv[:, :, :num_heads_q], qkv[:, :, num_heads_q:first_value], qkv[:, :, first_value:]
    q = apply_rotary_emb(q, cos, sin, interleaved, True, seqlen_offsets)
    cos, sin = cos if cos_k is None else cos_k, sin if sin_k is None else sin_k
    k = apply_rotary_emb(k, cos, sin, interleaved, True, seqlen_offsets)
    return torch.cat((q, k, v), 2).view(qkv.shape)


def apply_rotary_emb_kv_(
    kv: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False, seqlen_offsets: int | Tensor = 0
) -> Tensor:
    k = apply_rotary_emb(kv[:, :, 0], cos, sin, interleaved, True, seqlen_offsets)
    return torch.stack((k, kv[:, :, 1]), 2)


def _objections(given: refusing.Arguments, length: int | None, first: int) -> Iterator[Objection]:
    (rows, pairs), head_size = given["cos"].shape, given["x"].size(-1)
    if length is None:
        message = "If cu_seqlens is passed in, then max_seqlen must be passed"
        yield Objection(Ground.OPTIONS, ("cu_seqlens",), message, AssertionError)
    if 2 * pairs > head_size:
        yield Objection(Ground.NONSENSE, ("cos", "x"), "rotary_dim must be <= headdim", AssertionError)
    if head_size > _LARGEST_HEAD:
        yield Objection(Ground.OPTIONS, ("x",), f"Only support headdim <= {_LARGEST_HEAD}", AssertionError)
    if length is not None and rows < length:
        yield Objection(Ground.OPTIONS, ("cos", "x"), "seqlen_ro must be >= seqlen", AssertionError)
    elif length is not None and rows < first + length:
        gist = "the tables end before the last position"
        yield Objection(Ground.OPTIONS, ("cos", "x"), "", AssertionError, gist)
    yield from refusing.beyond_triton(given, _KERNEL_POSITIONS)


def _positions(x: Tensor, offsets: Tensor | None, starts: Tensor | None, device: torch.device) -> Tensor:
    if starts is None:
        positions = torch.arange(x.size(1), device=device)
        return positions if offsets is None else positions + offsets.unsqueeze(1)
    tokens = torch.arange(x.size(0), device=device)
    sequences = torch.bucketize(tokens, starts[1:-1].long(), right=True)
    positions = tokens - starts[sequences]
    return positions if offsets is None else positions + offsets[sequences]


class RotaryEmbedding(torch.nn.Module):
    """Programs subclass it, and use its private attributes, so those have the library's names."""

    def __init__(
        self,
        dim: int,
        base: float = 10000.0,
        interleaved: bool = False,
        scale_base: float | None = None,
        device: Any = None,
        *,
        pos_idx_in_fp32: bool = True,  # only older releases take it
    ) -> None:
        super().__init__()
        self.dim, self.base, self.interleaved, self.scale_base = dim, float(base), interleaved, scale_base
        self.pos_idx_in_fp32 = pos_idx_in_fp32
        self.register_buffer("inv_freq", self._compute_inv_freq(device), persistent=False)
        decay = None if scale_base is None else (self._fractions(device) + 0.4) / 1.4  # xPos
        self.register_buffer("scale", decay, persistent=False)
        self._seq_len_cached = 0
        self._cos_cached: Any = None
        self._sin_cached: Any = None
        self._cos_k_cached: Any = None
        self._sin_k_cached: Any = None

    def _fractions(self, device: Any) -> Tensor:
        return torch.arange(0, self.dim, 2, device=device, dtype=torch.float32) / self.dim

    def _compute_inv_freq(self, device: Any = None) -> Tensor:
        return self.base ** -self._fractions(device)

    def _has_tables(self, length: int, device: Any, dtype: Any) -> bool:
        table = self._cos_cached
        if table is None or length > self._seq_len_cached or (table.device, table.dtype) != (device, dtype):
            return False
        return torch.compiler.is_compiling() or not (self.training and table.is_inference())

    def _update_cos_sin_cache(self, seqlen: int, device: Any = None, dtype: Any = None) -> None:
        if self._has_tables(seqlen, device, dtype):
            return
        self._seq_len_cached = seqlen
        is_exact = self.inv_freq.dtype == torch.float32
        positions = torch.arange(seqlen, device=device, dtype=torch.float32)
        angles = torch.outer(positions, self.inv_freq if is_exact else self._compute_inv_freq(device))
        cos, sin = angles.cos(), angles.sin()
        if self.scale is not None:
            decay = self.scale ** ((positions.unsqueeze(1) - seqlen // 2) / self.scale_base)
            self._cos_k_cached, self._sin_k_cached = (cos / decay).to(dtype), (sin / decay).to(dtype)
            cos, sin = cos * decay, sin * decay
        self._cos_cached, self._sin_cached = cos.to(dtype), sin.to(dtype)

    def forward(
        self,
        qkv: Tensor,
        kv: Tensor | None = None,
        seqlen_offset: int | Tensor = 0,
        max_seqlen: int | None = None,
        num_heads_q: int | None = None,
    ) -> Any:
        if max_seqlen is None and isinstance(seqlen_offset, int):
            max_seqlen = seqlen_offset + qkv.size(1)
        if max_seqlen is not None:
            self._update_cos_sin_cache(max_seqlen, device=qkv.device, dtype=qkv.dtype)
        of_queries = self._cos_cached, self._sin_cached
        of_keys = of_queries if self.scale is None else (self._cos_k_cached, self._sin_k_cached)
        if kv is None:
            return apply_rotary_emb_qkv_(
                qkv, *of_queries, *of_keys, self.interleaved, seqlen_offset, num_heads_q
            )
        q = apply_rotary_emb(qkv, *of_queries, self.interleaved, True, seqlen_offset)
        return q, apply_rotary_emb_kv_(kv, *of_keys, self.interleaved, seqlen_offset)
