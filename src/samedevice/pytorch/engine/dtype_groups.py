"""Groups of dtypes, by the names that C++ and torch's error messages give them."""

import torch

INTEGERS = frozenset({"Byte", "Char", "Short", "Int", "Long"})
HALF_PRECISION = frozenset({"Half", "BFloat16"})
HALF_PRECISION_DTYPES = (torch.half, torch.bfloat16)  # the same two, for code that has real tensors
MASKS = frozenset({"Bool", "Byte"})  # an index of these dtypes chooses by truth, not by position
UNORDERED = frozenset({"Bool", "ComplexFloat", "ComplexDouble"})
COMPLEX = frozenset({"ComplexHalf", "ComplexFloat", "ComplexDouble"})
FLOAT8 = frozenset({"Float8_e4m3fn", "Float8_e5m2", "Float8_e4m3fnuz", "Float8_e5m2fnuz"})


def cpp_name(dtype: torch.dtype) -> str:
    """`Half` for `torch.float16`."""
    return torch.empty(0, dtype=dtype, device="cpu").type().removeprefix("torch.").removesuffix("Tensor")
