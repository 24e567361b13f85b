"""The floating-point formats that NumPy lacks. Triton's interpreter keeps them as unsigned integers."""

import functools
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle, _get_np_dtype

Array = Any

_FLOAT8_MANTISSA_BITS = {"fp8e4nv": 3, "fp8e5": 2}
_FOREIGN = {tl.bfloat16.name, *_FLOAT8_MANTISSA_BITS}
_SIGN, _FLOAT8_NAN, _BFLOAT16_NAN = 0x80, 0x7F, 0x7FC0

numpy_dtype = functools.cache(_get_np_dtype)


def is_foreign(dtype: Any) -> bool:
    return dtype.name in _FOREIGN


def values_of(handle: Any) -> Array:
    """A handle's numbers, in a dtype that NumPy computes with."""
    if not is_foreign(handle.dtype):
        return handle.data
    if handle.dtype.is_bf16():
        return (handle.data.astype(np.uint32) << 16).view(np.float32)
    return _float8_values(handle.dtype.name)[handle.data]


def handle_of(values: Array, dtype: Any) -> Any:
    return TensorHandle(stored(values, dtype), dtype)


def stored(values: Array, dtype: Any) -> Array:
    """Numbers as that dtype holds them, rounded to the nearest."""
    if dtype.is_ptr():
        return np.asarray(values, np.uint64)
    if not is_foreign(dtype):
        return np.asarray(values).astype(numpy_dtype(dtype), copy=False)
    values = np.asarray(values).astype(np.float32, copy=False)
    return _bfloat16_bits(values) if dtype.is_bf16() else _float8_bits(values, dtype.name)


def _bfloat16_bits(values: Array) -> Array:
    bits = values.view(np.uint32)
    rounded = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16  # a tie goes to the even one
    return np.where(np.isnan(values), _BFLOAT16_NAN, rounded).astype(np.uint16)


@functools.cache
def _float8_values(name: str) -> Array:
    """The value of each of the 256 patterns of bits."""
    mantissa_bits = _FLOAT8_MANTISSA_BITS[name]
    exponents, mantissas = np.divmod(np.arange(_SIGN), 2**mantissa_bits)
    bias = 2 ** (6 - mantissa_bits) - 1
    values = ((exponents > 0) + mantissas / 2**mantissa_bits) * 2.0 ** (np.maximum(exponents, 1) - bias)
    not_finite = [np.inf, np.nan, np.nan, np.nan] if name == "fp8e5" else [np.nan]
    values[-len(not_finite) :] = not_finite
    return np.concatenate([values, -values]).astype(np.float32)


def _float8_bits(values: Array, name: str) -> Array:
    """A GPU's conversion gives the largest finite number for anything greater."""
    positive = _float8_values(name)[:_SIGN]
    finite = positive[np.isfinite(positive)]
    midpoints, magnitudes = (finite[:-1] + finite[1:]) / 2, np.abs(values)
    below, above = (np.searchsorted(midpoints, magnitudes, side) for side in ("left", "right"))
    nearest = np.where(below % 2 == 0, below, above)
    return np.where(np.isnan(values), _FLOAT8_NAN, nearest | np.signbit(values) * _SIGN).astype(np.uint8)
