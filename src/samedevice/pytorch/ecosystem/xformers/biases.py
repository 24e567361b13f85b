"""xformers' masks. Each says which keys a query sees, without holding a number for each pair."""

import copy
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samedevice.pytorch.ecosystem.fused.attention_kernel import UNBOUNDED

__all__ = [
    "AttentionBias",
    "BlockDiagonalCausalFromBottomRightMask",
    "BlockDiagonalCausalLocalAttentionFromBottomRightMask",
    "BlockDiagonalCausalLocalAttentionMask",
    "BlockDiagonalCausalMask",
    "BlockDiagonalCausalWithOffsetPaddedKeysMask",
    "BlockDiagonalMask",
    "BlockDiagonalPaddedKeysMask",
    "LocalAttentionFromBottomRightMask",
    "LowerTriangularFromBottomRightLocalAttentionMask",
    "LowerTriangularFromBottomRightMask",
    "LowerTriangularMask",
    "LowerTriangularMaskWithTensorBias",
]


class Band(NamedTuple):
    """The keys of its own sequence that a query sees. The fields are those of the kernel's `Options`."""

    before: int = UNBOUNDED
    after: int = UNBOUNDED
    ends_meet: bool = True

    def as_bias(self, queries: int, keys: int, dtype: torch.dtype, device: Any) -> Tensor:
        shift = keys - queries if self.ends_meet else 0
        seen = torch.ones(queries, keys, dtype=torch.bool, device=device)
        if self.after != UNBOUNDED:
            seen = seen.tril(shift + self.after)
        if self.before != UNBOUNDED:
            seen = seen.triu(shift - self.before)
        return torch.zeros_like(seen, dtype=dtype).masked_fill(~seen, -math.inf)


def _require_window(size: int) -> None:
    if size <= 0:
        raise ValueError(f"Expected `window_size > 0`, but window_size={size}")


class AttentionBias:
    def band(self) -> Band:
        return Band()

    def to(self, device: Any) -> "AttentionBias":
        return self

    def materialize(
        self, shape: Sequence[int], dtype: torch.dtype = torch.float32, device: Any = "cpu"
    ) -> Tensor:
        return self.band().as_bias(shape[-2], shape[-1], dtype, device).expand(shape).contiguous()


class LowerTriangularMask(AttentionBias):
    def __init__(self, device: Any = None) -> None:
        pass

    def band(self) -> Band:
        return Band(after=0, ends_meet=False)

    def add_bias(self, bias: Tensor) -> "LowerTriangularMaskWithTensorBias":
        return LowerTriangularMaskWithTensorBias(bias)


class LowerTriangularMaskWithTensorBias(LowerTriangularMask):
    def __init__(self, bias: Tensor) -> None:
        self._bias = bias

    def to(self, device: Any) -> "LowerTriangularMaskWithTensorBias":
        return LowerTriangularMaskWithTensorBias(self._bias.to(device))

    def materialize(
        self, shape: Sequence[int], dtype: torch.dtype = torch.float32, device: Any = "cpu"
    ) -> Tensor:
        return super().materialize(shape, dtype, device) + self._bias


class LowerTriangularFromBottomRightMask(AttentionBias):
    def band(self) -> Band:
        return Band(after=0)

    def make_local_attention(self, window_size: int) -> "LowerTriangularFromBottomRightLocalAttentionMask":
        return LowerTriangularFromBottomRightLocalAttentionMask(window_size)


@dataclass
class LowerTriangularFromBottomRightLocalAttentionMask(LowerTriangularFromBottomRightMask):
    _window_size: int

    def __post_init__(self) -> None:
        _require_window(self._window_size)

    def band(self) -> Band:
        return Band(self._window_size - 1, 0)


@dataclass
class LocalAttentionFromBottomRightMask(AttentionBias):
    window_left: int
    window_right: int

    def __post_init__(self) -> None:
        for name, size in ("window_left", self.window_left), ("window_right", self.window_right):
            if size < 0:
                raise ValueError(
                    "Invalid window value passed to `LocalAttentionFromBottomRightMask`: "
                    f"expected`{name} > 0` but got {name}={size}"
                )

    def band(self) -> Band:
        return Band(self.window_left, self.window_right)


class Sequences:
    """Where sequences lie in a batch of one. With `padding`, each has that much room, whatever its length."""

    def __init__(self, lengths: Sequence[int], device: Any, padding: int | None = None) -> None:
        if device is None:
            device = "cuda" if torch.cuda.is_available() else "cpu"
        self.seqlen_py, self.padding = [int(length) for length in lengths], padding
        rooms = self.seqlen_py if padding is None else [padding] * len(self.seqlen_py)
        self.seqstart_py = [0, *itertools.accumulate(rooms)]
        self.min_seqlen, self.max_seqlen = min(self.seqlen_py or [-1]), max(self.seqlen_py or [-1])
        self.seqstart = torch.tensor(self.seqstart_py, dtype=torch.int32, device=device)
        self.seqlen = None if padding is None else self.seqstart.new_tensor(self.seqlen_py)

    def to(self, device: Any) -> "Sequences":
        return Sequences(self.seqlen_py, device, self.padding)

    def intervals(self) -> Iterator[tuple[int, int]]:
        for start, length in zip(self.seqstart_py, self.seqlen_py, strict=False):
            yield start, start + length

    def split(self, x: Tensor, batch_sizes: Sequence[int] | None = None) -> list[Tensor]:
        starts = self.seqstart_py
        if tuple(x.shape[:2]) != (1, starts[-1]):
            raise ValueError(
                f"Invalid `torch.Tensor` of shape {x.shape}, expected format (B, M, *) with B=1 and "
                f"M={starts[-1]}\n seqstart: {starts}"
            )
        bounds = [0, *itertools.accumulate(batch_sizes or [1] * len(self.seqlen_py))]
        return [
            x[0, starts[first] : starts[end]].unflatten(0, (end - first, -1))
            for first, end in itertools.pairwise(bounds)
        ]


@dataclass
class Blocks(AttentionBias):
    """A mask under which each sequence sees only its own keys."""

    q_seqinfo: Sequences
    k_seqinfo: Sequences

    def to(self, device: Any) -> "Blocks":
        moved = copy.copy(self)
        moved.q_seqinfo = self.q_seqinfo.to(device)
        moved.k_seqinfo = moved.q_seqinfo if self.k_seqinfo is self.q_seqinfo else self.k_seqinfo.to(device)
        return moved

    def materialize(
        self, shape: Sequence[int], dtype: torch.dtype = torch.float32, device: Any = "cpu"
    ) -> Tensor:
        bias = torch.full(tuple(shape[-2:]), -math.inf, dtype=dtype, device=device)
        for rows, columns in zip(self.q_seqinfo.intervals(), self.k_seqinfo.intervals(), strict=True):
            block = bias[slice(*rows), slice(*columns)]
            block.copy_(self.band().as_bias(block.size(0), block.size(1), dtype, device))
        return bias.expand(shape)


@dataclass
class BlockDiagonalMask(Blocks):
    _batch_sizes: Sequence[int] | None = None

    @classmethod
    def from_seqlens(
        cls, q_seqlen: Sequence[int], kv_seqlen: Sequence[int] | None = None, *, device: Any = None
    ) -> "BlockDiagonalMask":
        queries = Sequences(q_seqlen, device)
        is_self_attention = kv_seqlen is None or list(kv_seqlen) == queries.seqlen_py
        return cls(queries, queries if is_self_attention else Sequences(kv_seqlen or (), device))

    @classmethod
    def from_tensor_list(cls, tensors: Sequence[Tensor]) -> tuple["BlockDiagonalMask", Tensor]:
        mask = cls.from_seqlens(_lengths_in(tensors))
        mask._batch_sizes = [tensor.size(0) for tensor in tensors]
        return mask, _in_a_row(tensors)

    @classmethod
    def from_tensor_lists_qkv(
        cls,
        tensors_q: Sequence[Tensor],
        tensors_k: Sequence[Tensor],
        tensors_v: Sequence[Tensor] | None = None,
    ) -> tuple["BlockDiagonalMask", Tensor, Tensor, Tensor | None]:
        mask = cls.from_seqlens(_lengths_in(tensors_q), _lengths_in(tensors_k))
        mask._batch_sizes = [tensor.size(0) for tensor in tensors_q]
        values = None if tensors_v is None else _in_a_row(tensors_v)
        return mask, _in_a_row(tensors_q), _in_a_row(tensors_k), values

    def split_queries(self, tensor: Tensor) -> list[Tensor]:
        return self.q_seqinfo.split(tensor, self._batch_sizes)

    split = split_queries

    def split_kv(self, tensor: Tensor) -> list[Tensor]:
        return self.k_seqinfo.split(tensor, self._batch_sizes)

    def _parts(self) -> tuple[Sequences, Sequences, Sequence[int] | None]:
        return self.q_seqinfo, self.k_seqinfo, self._batch_sizes

    def make_causal(self) -> "BlockDiagonalMask":
        return BlockDiagonalCausalMask(*self._parts())

    def make_causal_from_bottomright(self) -> "BlockDiagonalMask":
        return BlockDiagonalCausalFromBottomRightMask(*self._parts())

    def make_local_attention(self, window_size: int) -> "BlockDiagonalMask":
        return BlockDiagonalCausalLocalAttentionMask(*self._parts(), window_size)

    def make_local_attention_from_bottomright(self, window_size: int) -> "BlockDiagonalMask":
        return BlockDiagonalCausalLocalAttentionFromBottomRightMask(*self._parts(), window_size)


def _lengths_in(batches: Sequence[Tensor]) -> list[int]:
    return [batch.size(1) for batch in batches for _ in range(batch.size(0))]


def _in_a_row(batches: Sequence[Tensor]) -> Tensor:
    return torch.cat([batch.flatten(0, 1) for batch in batches]).unsqueeze(0)


@dataclass
class BlockDiagonalCausalMask(BlockDiagonalMask):
    def band(self) -> Band:
        return Band(after=0, ends_meet=False)


@dataclass
class BlockDiagonalCausalLocalAttentionMask(BlockDiagonalCausalMask):
    _window_size: int = 0

    def __post_init__(self) -> None:
        _require_window(self._window_size)
        for queries, keys in zip(self.q_seqinfo.seqlen_py, self.k_seqinfo.seqlen_py, strict=True):
            if queries >= keys + self._window_size:
                raise RuntimeError(
                    f"No keys are attended in q_seqlen {queries} k_seqlen {keys} "
                    f"with sliding window {self._window_size}"
                )

    def band(self) -> Band:
        return Band(self._window_size - 1, 0, ends_meet=False)


@dataclass
class BlockDiagonalCausalFromBottomRightMask(BlockDiagonalMask):
    def __post_init__(self) -> None:
        lengths = zip(self.q_seqinfo.seqlen_py, self.k_seqinfo.seqlen_py, strict=True)
        for number, (queries, keys) in enumerate(lengths):
            if keys < queries:
                raise ValueError(
                    f"Block #{number} has num_keys={keys} and num_queries={queries}. "
                    "Expected `num_keys >= num_queries`"
                )

    def band(self) -> Band:
        return Band(after=0)


@dataclass
class BlockDiagonalCausalLocalAttentionFromBottomRightMask(BlockDiagonalCausalFromBottomRightMask):
    _window_size: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_window(self._window_size)

    def band(self) -> Band:
        return Band(self._window_size - 1, 0)


@dataclass
class BlockDiagonalPaddedKeysMask(Blocks):
    @classmethod
    def from_seqlens(
        cls,
        q_seqlen: Sequence[int],
        kv_padding: int,
        kv_seqlen: Sequence[int],
        causal_diagonal: Any = None,
        *,
        device: Any = None,
    ) -> "BlockDiagonalPaddedKeysMask":
        if max(kv_seqlen) > kv_padding:
            raise AssertionError(f"Seqlens {kv_seqlen} Padding {kv_padding}")
        return cls(Sequences(q_seqlen, device), Sequences(kv_seqlen, device, kv_padding))


@dataclass
class BlockDiagonalCausalWithOffsetPaddedKeysMask(BlockDiagonalPaddedKeysMask):
    def band(self) -> Band:
        return Band(after=0)
