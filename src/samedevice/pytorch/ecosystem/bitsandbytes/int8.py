"""The kernels of LLM.int8(), in which each row has one scale. Their parameters are the native functions'."""

import torch
from torch import Tensor

from samedevice.pytorch.ecosystem.bitsandbytes.launches import Address, Launch

_LARGEST = 127
_SUCCESS = 0


def quantize_rows(
    launch: Launch,
    values_at: Address,
    integers_at: Address,
    scales_at: Address,
    threshold: float,
    rows: int,
    columns: int,
    _stream: Address,
) -> None:
    stored = launch.reads(values_at, rows * columns, torch.float16)
    integers, scales = launch.writes(integers_at, rows * columns, torch.int8), launch.writes(scales_at, rows)
    if not launch.must_compute():
        return
    values = _without_outliers(stored, threshold).view(rows, columns)
    scales.copy_(values.abs().amax(dim=1))
    integers.copy_(values.mul_(_LARGEST / scales[:, None]).nan_to_num_(0.0).round_().flatten())


def find_row_scales(
    launch: Launch,
    values_at: Address,
    scales_at: Address,
    threshold: float,
    rows: int,
    columns: int,
    _stream: Address,
) -> None:
    stored, scales = launch.reads(values_at, rows * columns, torch.float16), launch.writes(scales_at, rows)
    if launch.must_compute():
        scales.copy_(_without_outliers(stored, threshold).view(rows, columns).abs().amax(dim=1))


def _without_outliers(stored: Tensor, threshold: float) -> Tensor:
    """A copy in float32. With a threshold, the numbers that reach it are outliers, and count as zeros."""
    values = stored.float()
    return values.masked_fill_(values.abs() >= threshold, 0) if threshold > 0 else values


def multiply(
    launch: Launch,
    _handle: Address,
    inputs: int,
    rows: int,
    outputs: int,
    weight_at: Address,
    matrix_at: Address,
    result_at: Address,
    _row_scales: Address,
    _lda: int,
    _ldb: int,
    _ldc: int,
    _stream: Address,
) -> int:
    """A linear layer of integers. Double precision holds all of its sums exactly."""
    matrix = launch.reads(matrix_at, rows * inputs, torch.int8)
    weight = launch.reads(weight_at, outputs * inputs, torch.int8)
    result = launch.writes(result_at, rows * outputs, torch.int32)
    if launch.must_compute():
        result.copy_((matrix.double().view(rows, inputs) @ weight.double().view(outputs, inputs).T).flatten())
    return _SUCCESS


def scale_product(
    launch: Launch,
    product_at: Address,
    row_scales_at: Address,
    column_scales_at: Address,
    result_at: Address,
    bias_at: Address,
    rows: int,
    columns: int,
    _stream: Address,
) -> None:
    """Turn the result of `multiply` back into half precision."""
    product = launch.reads(product_at, rows * columns, torch.int32)
    row_scales, column_scales = launch.reads(row_scales_at, rows), launch.reads(column_scales_at, columns)
    bias = launch.reads(bias_at, columns, torch.float16) if bias_at else 0
    result = launch.writes(result_at, rows * columns, torch.float16)
    if launch.must_compute():
        scales = torch.outer(row_scales, column_scales) / _LARGEST**2
        result.copy_((product.view(rows, columns) * scales + bias).flatten())
