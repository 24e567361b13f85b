"""Groups of dtypes, by the names that C++ and torch's error messages give them."""

import torch

INTEGERS = frozenset({"Byte", "Char", "Short", "Int", "Long"})
HALF_PRECISION = frozenset({"Half", "BFloat16"})
HALF_PRECISION_DTYPES = (torch.half, torch.bfloat16)  # the same two, for code that has real tensors
MASKS = frozenset({"Bool", "Byte"})  # an index of these dtypes chooses by truth, not by position
UNORDERED = frozenset({"Bool", "ComplexFloat", "ComplexDouble"})
