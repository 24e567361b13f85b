"""Quantization by blocks. A number is kept as the index of the nearest entry in a table, the *code*.

The entries lie between -1 and 1, so each block of numbers also keeps its largest magnitude, its *scale*.
"""

import functools
import sys

import torch
from torch import Tensor
from torch.nn.functional import pad


def block_count(count: int, block_size: int) -> int:
    return -(-count // block_size)


def byte_count(count: int) -> int:
    """The bytes that hold this many indices of four bits."""
    return block_count(count, 2)


@functools.cache
def four_bit_code(kind: str) -> Tensor:
    """The table that the CUDA library has built in, for `nf4` or `fp4`."""
    return sys.modules["bitsandbytes.functional"].get_4bit_type(kind, device="cpu").float()


def encode(values: Tensor, code: Tensor, block_size: int) -> tuple[Tensor, Tensor]:
    """The indices and the scales for a flat tensor."""
    blocks = _as_blocks(values.float(), block_size)
    scales = blocks.abs().amax(dim=1)
    scaled = (blocks * scales.reciprocal()[:, None]).nan_to_num_(0.0).flatten()[: len(values)]
    entries, order = code.sort(stable=True)
    nearest = torch.bucketize(scaled, (entries[:-1] + entries[1:]) / 2, out_int32=True)
    return order.to(torch.uint8).index_select(0, nearest), scales


def decode(indices: Tensor, code: Tensor, scales: Tensor, block_size: int) -> Tensor:
    return _rescaled(code.index_select(0, indices.int()), scales, block_size)


def pack(indices: Tensor) -> Tensor:
    """Two indices of four bits in each byte, the first in its upper half."""
    pairs = _as_blocks(indices, 2)
    return pairs[:, 0] << 4 | pairs[:, 1]


def decode_packed(packed: Tensor, code: Tensor, scales: Tensor, block_size: int, count: int) -> Tensor:
    pair_by_byte = torch.cartesian_prod(code, code)
    return _rescaled(pair_by_byte.index_select(0, packed.int()).flatten()[:count], scales, block_size)


def _rescaled(entries: Tensor, scales: Tensor, block_size: int) -> Tensor:
    return _as_blocks(entries, block_size).mul_(scales[:, None]).flatten()[: len(entries)]


def _as_blocks(values: Tensor, block_size: int) -> Tensor:
    """A row for each block. The last is filled up with zeros."""
    missing = -len(values) % block_size
    return (pad(values, (0, missing)) if missing else values).view(-1, block_size)
