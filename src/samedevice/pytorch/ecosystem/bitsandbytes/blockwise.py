"""The kernels for tensors that are quantized by blocks, in four bits or in eight.

Their parameters are those of the native functions. `kind` is `nf4` or `fp4`, or None for eight bits.
"""

import torch
from torch.nn.functional import linear

from samedevice.pytorch.ecosystem.bitsandbytes import codes
from samedevice.pytorch.ecosystem.bitsandbytes.launches import Address, Launch

_KINDS = {1: "fp4", 2: "nf4"}
_SCALES_PER_BLOCK = 256  # in double quantization, where the scales are quantized in their turn


def quantize(
    launch: Launch,
    code_at: Address,
    values_at: Address,
    scales_at: Address,
    indices_at: Address,
    block_size: int,
    count: int,
    *,
    dtype: torch.dtype,
    kind: str | None,
) -> None:
    values = launch.reads(values_at, count, dtype)
    code = codes.four_bit_code(kind) if kind else launch.reads(code_at, 256)
    scales = launch.writes(scales_at, codes.block_count(count, block_size))
    stored = launch.writes(indices_at, codes.byte_count(count) if kind else count, torch.uint8)
    if launch.must_compute():
        indices, new_scales = codes.encode(values, code, block_size)
        stored.copy_(codes.pack(indices) if kind else indices)
        scales.copy_(new_scales)


def dequantize(
    launch: Launch,
    code_at: Address,
    indices_at: Address,
    scales_at: Address,
    values_at: Address,
    block_size: int,
    count: int,
    _stream: Address = None,
    *,
    dtype: torch.dtype,
    kind: str | None,
) -> None:
    stored = launch.reads(indices_at, codes.byte_count(count) if kind else count, torch.uint8)
    code = codes.four_bit_code(kind) if kind else launch.reads(code_at, 256)
    scales = launch.reads(scales_at, codes.block_count(count, block_size))
    values = launch.writes(values_at, count, dtype)
    if not launch.must_compute():
        return
    if kind:
        values.copy_(codes.decode_packed(stored, code, scales, block_size, count))
    else:
        values.copy_(codes.decode(stored, code, scales, block_size))


def multiply_vector(
    launch: Launch,
    outputs: int,
    _one: int,
    inputs: int,
    vector_at: Address,
    weight_at: Address,
    scales_at: Address,
    code_at: Address,
    result_at: Address,
    _lda: int,
    _ldb: int,
    _ldc: int,
    block_size: int,
    _stream: Address = None,
    *,
    dtype: torch.dtype,
) -> None:
    """A linear layer with a weight in four bits, for one vector."""
    count = outputs * inputs
    vector = launch.reads(vector_at, inputs, dtype)
    packed = launch.reads(weight_at, codes.byte_count(count), torch.uint8)
    scales, code = launch.reads(scales_at, codes.block_count(count, block_size)), launch.reads(code_at, 16)
    result = launch.writes(result_at, outputs, dtype)
    if launch.must_compute():
        weight = codes.decode_packed(packed, code, scales, block_size, count).to(dtype)
        result.copy_(linear(vector.float(), weight.float().view(outputs, inputs)))


def multiply_matrix(
    launch: Launch,
    matrix_at: Address,
    weight_at: Address,
    scales_at: Address,
    scale_indices_at: Address,
    scale_code_at: Address,
    scale_offset_at: Address,
    result_at: Address,
    bias_at: Address,
    rows: int,
    outputs: int,
    inputs: int,
    block_size: int,
    kind_number: int,
    _stream: Address,
    *,
    dtype: torch.dtype,
) -> None:
    """The same for many vectors. With `scale_indices_at`, the weight is doubly quantized."""
    count = outputs * inputs
    blocks = codes.block_count(count, block_size)
    matrix = launch.reads(matrix_at, rows * inputs, dtype)
    packed = launch.reads(weight_at, codes.byte_count(count), torch.uint8)
    if scale_indices_at:
        scale_indices = launch.reads(scale_indices_at, blocks, torch.uint8)
        scale_code, scale_offset = launch.reads(scale_code_at, 256), launch.reads(scale_offset_at, 1)
        blocks = codes.block_count(blocks, _SCALES_PER_BLOCK)
    scales = launch.reads(scales_at, blocks)
    bias = launch.reads(bias_at, outputs, dtype).float() if bias_at else None
    result = launch.writes(result_at, rows * outputs, dtype)
    if not launch.must_compute():
        return
    if scale_indices_at:
        scales = codes.decode(scale_indices, scale_code, scales, _SCALES_PER_BLOCK) + scale_offset
    code = codes.four_bit_code(_KINDS[kind_number])
    weight = codes.decode_packed(packed, code, scales, block_size, count).to(dtype)
    product = linear(matrix.float().view(rows, inputs), weight.float().view(outputs, inputs), bias)
    result.copy_(product.flatten())
