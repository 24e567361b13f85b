"""The functions of NVIDIA's libdevice, in NumPy."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

Array = Any
Function = Callable[..., Array]


def _special(name: str) -> Function:
    return lambda values: getattr(torch.special, name)(torch.from_numpy(np.array(values))).numpy()


def _round_away_from_zero(values: Array) -> Array:
    return np.copysign(np.floor(np.abs(values.astype(np.float64)) + 0.5), values)


def _bits(values: Array) -> Array:
    """One more dimension, with each number's bits from the lowest."""
    return values[..., None] >> np.arange(values.itemsize * 8, dtype=values.dtype) & 1


_NAMED_ALIKE_IN_NUMPY = """
    floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh
    abs fabs hypot fmod copysign nextafter ldexp signbit isnan isinf isfinite
"""
_FUNCTIONS: dict[str, Function] = {
    **{name: getattr(np, name) for name in _NAMED_ALIKE_IN_NUMPY.split()},
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")
    },
    **{name: _special(name) for name in ("erf", "erfc", "erfcx", "erfinv")},
    **{name: _special(f"bessel_{name}") for name in ("j0", "j1", "y0", "y1")},
    **{f"cyl_bessel_{name}": _special(name) for name in ("i0", "i1")},
    **dict.fromkeys(("pow", "powi"), np.power),
    **dict.fromkeys(("round", "llround"), _round_away_from_zero),
    **dict.fromkeys(("nearbyint", "llrint"), np.rint),
    **dict.fromkeys(("fdivide", "fdiv", "ddiv"), np.divide),
    **dict.fromkeys(("fadd", "dadd"), np.add),
    **dict.fromkeys(("fsub", "dsub"), np.subtract),
    **dict.fromkeys(("fmul", "dmul"), np.multiply),
    **dict.fromkeys(("fsqrt", "dsqrt"), np.sqrt),
    **dict.fromkeys(("frcp", "drcp"), np.reciprocal),
    **dict.fromkeys(("rsqrt", "frsqrt"), lambda x: 1 / np.sqrt(x)),
    "finite": np.isfinite,
    "llabs": np.abs,
    "scalbn": np.ldexp,
    "lgamma": _special("gammaln"),
    "tgamma": np.vectorize(math.gamma),
    "normcdf": _special("ndtr"),
    "normcdfinv": _special("ndtri"),
    "exp10": lambda x: 10**x,
    "sinpi": lambda x: np.sin(np.pi * x),
    "cospi": lambda x: np.cos(np.pi * x),
    "saturate": lambda x: np.clip(x, 0, 1),
    "fma": lambda x, y, z: x * y + z,
    "fdim": lambda x, y: np.maximum(x - y, 0),
    "popc": lambda x: _bits(x).sum(-1),
    "clz": lambda x: (_bits(x)[..., ::-1].cumsum(-1) == 0).sum(-1),
    "ffs": lambda x: np.where(x == 0, 0, _bits(x).argmax(-1) + 1),
    "float_as_int": lambda x: x.view(np.int32),
    "float_as_uint": lambda x: x.view(np.uint32),
    **dict.fromkeys(("int_as_float", "uint_as_float"), lambda x: x.view(np.float32)),
}
_ROUNDINGS = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}


def compute(symbol: str, operands: list[Array]) -> Array:
    """`__nv_tanhf` and `__nv_tanh` are one function here. The caller gives the result its dtype."""
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    if conversion := re.fullmatch(r"[a-z]+2(u?int|u?ll|float|double)_(r[nzdu])", name):
        return operands[0] if conversion[1] in ("float", "double") else _ROUNDINGS[conversion[2]](operands[0])
    name = re.sub(r"_r[nzdu]$", "", name)
    for candidate in (name, *(name.removesuffix(dtype) for dtype in ("f", "d", "ll"))):
        if candidate in _FUNCTIONS:
            return _FUNCTIONS[candidate](*operands)
    raise NotImplementedError(f"the external function {symbol}")
