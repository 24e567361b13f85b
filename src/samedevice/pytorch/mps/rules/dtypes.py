"""Dtypes that MPS lacks: for any tensor, or in some kernels."""

from typing import NamedTuple

from samedevice.pytorch import releases
from samedevice.pytorch.engine.dtype_groups import COMPLEX, FLOAT8, HALF_PRECISION, INTEGERS
from samedevice.pytorch.engine.operator_call import OperatorCall, Refused, family_of
from samedevice.pytorch.engine.stand_ins.invocation import Invocation
from samedevice.pytorch.engine.stand_ins.registry import checks
from samedevice.pytorch.mps.rules import listed

_NO_FLOAT64 = "as the MPS framework doesn't support float64. Please use float32 instead."
_NO_DTYPE = "to the MPS backend but it does not have support for that dtype."
_WHOLE = INTEGERS | {"Bool"}


class _Lack(NamedTuple):
    """A kernel's refusal of some dtypes of its first tensor."""

    dtypes: frozenset[str]
    message: str
    # If this is given, the refusal holds only while the release's own lists expect these samples to fail.
    sample: str | None = None


_NO_COMPLEX_LU = "linalg.lu_factor(): MPS doesn't support complex types."
_NO_COMPLEX_TRIANGLES = "linalg.solve.triangular(); Only float is supported!"
_NO_KERNEL = "Failed to create function state object for:"

# By family, with `prod` after it for that reduction.
_LACKS = {
    "_convolution": _Lack(_WHOLE, "Convolution is supported only for Floating types"),
    "addr": _Lack(_WHOLE, "MPS device does not support addr for non-float input"),
    **{
        family: _Lack(_WHOLE, f"MPS device does not support {family} for non-float input{ending}")
        for family, ending in (("mm", "s"), ("bmm", "s"), ("addmm", ""))
        if family in releases.MPS_PRODUCTS_WITHOUT_INTEGERS
    },
    "index_reduce": _Lack(frozenset({"Long"}), "index_reduce for MPS does not support torch.long dtype"),
    "linalg_lu_factor_ex": _Lack(COMPLEX, _NO_COMPLEX_LU, "linalg.lu_factor"),
    "linalg_lu": _Lack(COMPLEX, _NO_COMPLEX_LU, "linalg.lu"),
    "_linalg_det": _Lack(COMPLEX, _NO_COMPLEX_LU, "linalg.det"),
    "_linalg_slogdet": _Lack(COMPLEX, _NO_COMPLEX_LU, "linalg.slogdet"),
    "_linalg_solve_ex": _Lack(COMPLEX, "linalg.lu_factor(): MPS only supports floats.", "linalg.solve"),
    "linalg_inv_ex": _Lack(COMPLEX, "linalg_inv: not supported for complex types yet!", "linalg.inv"),
    "linalg_solve_triangular": _Lack(COMPLEX, _NO_COMPLEX_TRIANGLES, "linalg.solve_triangular"),
    "triangular_solve": _Lack(COMPLEX, _NO_COMPLEX_TRIANGLES, "triangular_solve"),
    "linalg_cholesky_ex": _Lack(COMPLEX, _NO_COMPLEX_TRIANGLES, "linalg.cholesky"),
    "_cholesky_solve_helper": _Lack(COMPLEX, _NO_COMPLEX_TRIANGLES, "cholesky_solve"),
    "cholesky_inverse": _Lack(COMPLEX, "cholesky_inverse: MPS only supports float type!", "cholesky_inverse"),
    "linalg_qr": _Lack(COMPLEX, "linalg_qr: MPS currently supports float32 only", "linalg.qr"),
    "geqrf": _Lack(COMPLEX, "geqrf: MPS currently supports float32 only", "geqrf"),
    "cholesky": _Lack(COMPLEX, _NO_COMPLEX_TRIANGLES, "cholesky"),
    "scatter_reduceprod": _Lack(
        frozenset({"Long"}), f"{_NO_KERNEL} scatter_prod_dense_long_long", "scatter_reduceprod"
    ),
    "renorm": _Lack(COMPLEX, f"{_NO_KERNEL} renorm_float2", "renorm"),
    "silu": _Lack(COMPLEX, f"{_NO_KERNEL} silu_dense_float2_float2", "nn.functional.silucomplex"),
    "upsample_bicubic2d": _Lack(
        _WHOLE, f"{_NO_KERNEL} upsample_bicubic2d_uchar", "nn.functional.interpolatebicubic"
    ),
    "_upsample_bilinear2d_aa": _Lack(
        _WHOLE,
        "_upsample_bilineard2d_aa_out_mps only supports floating-point dtypes",
        "_upsample_bilinear2d_aa",
    ),
    "_upsample_bicubic2d_aa": _Lack(
        _WHOLE, "_upsample_bicubic2d_aa_out_mps only supports floating-point dtypes", "_upsample_bicubic2d_aa"
    ),
    "_fft_r2c": _Lack(frozenset({"BFloat16"}), "Unsupported dtype BFloat16"),
    "histogram": _Lack(HALF_PRECISION, "\"histogram_mps\" not implemented for '{dtype}'"),
    "_histogramdd_bin_edges": _Lack(HALF_PRECISION, "\"histogramdd\" not implemented for '{dtype}'"),
    "_histogramdd_from_bin_tensors": _Lack(HALF_PRECISION, "\"histogramdd\" not implemented for '{dtype}'"),
}


def cannot_hold(dtype: str) -> Refused:
    """The refusal to make a tensor of that dtype."""
    if dtype == "Double":
        return Refused(f"Cannot convert a MPS Tensor to float64 dtype {_NO_FLOAT64}", TypeError)
    return Refused(f"Trying to convert {dtype} {_NO_DTYPE}", TypeError)


def is_about_holding(message: str) -> bool:
    return _NO_FLOAT64 in message or _NO_DTYPE in message


def check(call: OperatorCall) -> None:
    """Refuse a call whose dtype MPS's kernel lacks."""
    # An empty operand makes the kernel return before it looks at the dtype.
    if not call.tensors or any(tensor.empty and not tensor.written for tensor in call.tensors):
        return
    if not _only_moves_bytes(call):
        for tensor in call.tensors:
            if tensor.on_gpu and tensor.dtype in FLOAT8:
                raise cannot_hold(tensor.dtype)
    is_product = call.options.get("reduce") == "prod"
    lack, dtype = (
        _LACKS.get(call.family + "prod" * is_product, _LACKS.get(call.family)),
        call.tensors[0].dtype,
    )
    if lack and dtype in lack.dtypes and (lack.sample is None or listed.fails(lack.sample, dtype)):
        raise Refused(lack.message.format(dtype=dtype))


@checks("addmm", "addr", keys=("MPS",), when=lambda call: call.tensors[0].dtype in COMPLEX)
def _check_real_scales(call: Invocation) -> None:
    is_complex = complex(call.alpha).imag or complex(call.beta).imag
    if is_complex and listed.fails(family_of(call.operator), "ComplexFloat"):
        raise Refused("value cannot be converted to type double without overflow")


def _only_moves_bytes(call: OperatorCall) -> bool:
    """So weights in float8 can be loaded, and fail when they are used. The CPU converts what it uploads."""
    if call.family != "copy":
        return False
    target, source = call.tensors
    return target.dtype == source.dtype or not source.on_gpu
