"""Dtypes that CUDA's kernel lacks, where the CPU's kernel has them or a stand-in would make up for them."""

import torch

from samedevice.pytorch import releases
from samedevice.pytorch.engine.dtype_groups import COMPLEX, FLOAT8, HALF_PRECISION, INTEGERS, MASKS, UNORDERED
from samedevice.pytorch.engine.operator_call import OperatorCall, Refused

_COMPLEX_HALF = frozenset({"ComplexHalf"})
_NOT_IN_CUBLAS = INTEGERS | FLOAT8 | _COMPLEX_HALF
_NOT_IN_CUSPARSE = INTEGERS | HALF_PRECISION

# By dispatch key: families, the name that CUDA's kernel gives itself, and the dtypes that it lacks.
# In a name, `{}` stands for the family.
_ROWS: dict[str, list[tuple[str, str, frozenset[str]]]] = {
    "CUDA": [
        ("mm addmm addbmm _addmm_activation", "addmm_cuda", _NOT_IN_CUBLAS),
        ("bmm baddbmm", "baddbmm_cuda", _NOT_IN_CUBLAS),
        ("dot vdot", "dot", _NOT_IN_CUBLAS),
        ("addmv", "addmv_impl_cuda", _NOT_IN_CUBLAS),
        ("avg_pool2d", "avg_pool2d_out_cuda_frame", INTEGERS),
        ("avg_pool3d", "avg_pool3d_out_cuda", INTEGERS),
        ("max_pool2d_with_indices", "max_pool2d_with_indices_out_cuda_frame", INTEGERS),
        ("max_pool3d_with_indices", "max_pool3d_with_indices_out_frame", INTEGERS),
        ("upsample_bilinear2d _upsample_bilinear2d_aa", "upsample_bilinear2d_out_frame", INTEGERS | MASKS),
        ("upsample_bicubic2d", "upsample_bicubic2d_out_frame", INTEGERS),
        ("_upsample_bicubic2d_aa", "upsample_bilinear2d_out_frame", INTEGERS | MASKS),
        ("histc", "histc", frozenset({"BFloat16"})),
        ("igamma igammac", "{}_cuda", HALF_PRECISION),
        ("index_reduce", "index_reduce", UNORDERED | FLOAT8 | _COMPLEX_HALF),
        ("native_dropout", "fused_dropout", INTEGERS | UNORDERED | FLOAT8 | _COMPLEX_HALF),
        ("native_dropout_backward", "masked_scale", INTEGERS | UNORDERED | _COMPLEX_HALF),
        ("_fused_rms_norm", "LayerNormKernelImpl", INTEGERS | UNORDERED),
        ("_thnn_fused_lstm_cell _thnn_fused_gru_cell", "{}_cuda", COMPLEX),
        ("_amp_foreach_non_finite_check_and_unscale", "{}_cuda", frozenset({"BFloat16"})),
        ("mul abs roll", "{}_cuda", FLOAT8),
        ("all", "and_cuda", FLOAT8 | _COMPLEX_HALF),
        ("any", "or_cuda", FLOAT8 | _COMPLEX_HALF),
        ("nonzero_static", "nonzero_cuda", FLOAT8),
        ("addcdiv addcmul addr cumprod cumsum mean put take", "{}_cuda", _COMPLEX_HALF),
        ("exp2 expm1 log10 log1p log2 reciprocal silu sinc", "{}_cuda", _COMPLEX_HALF),
        ("logical_and logical_not logical_or logical_xor", "{}_cuda", _COMPLEX_HALF),
        ("replication_pad1d replication_pad2d replication_pad3d", "{}_cuda", _COMPLEX_HALF),
        ("reflection_pad1d reflection_pad3d", "{}_out", _COMPLEX_HALF),
        ("reflection_pad2d", "reflection_pad2d_out_template", _COMPLEX_HALF),
        ("_logcumsumexp", "logcumsumexp_cuda", _COMPLEX_HALF),
        ("linalg_cross", "cross_cuda", _COMPLEX_HALF),
        ("linalg_matrix_exp", "baddbmm_cuda", _COMPLEX_HALF),
        ("im2col", "im2col_out_cuda", _COMPLEX_HALF),
        ("nan_to_num", "nan_to_num", _COMPLEX_HALF),
        ("masked_scatter", "masked_scatter_", _COMPLEX_HALF),
        ("scatter_add scatter_reduce", "cuda_scatter_gather_base_kernel_func", _COMPLEX_HALF),
    ],
    "SparseCUDA": [
        ("hspmm mv", "addmm_sparse_cuda", _NOT_IN_CUSPARSE),
        ("bmm", "bmm_sparse_cuda", _NOT_IN_CUSPARSE),
        ("_sparse_softmax", "softmax", HALF_PRECISION),
        ("_sparse_log_softmax", "log_softmax", HALF_PRECISION),
    ],
}
_LACKING = {
    (key, family, dtype): kernel.format(family)
    for key, rows in _ROWS.items()
    for families, kernel, dtypes in rows
    for family in families.split()
    for dtype in dtypes
}
# These compute in a dtype that all their operands decide.
_PROMOTING = ("igamma", "igammac", "addcdiv", "addcmul", "logical_and", "logical_or", "logical_xor")


def lacks(kernel: str, dtype: str) -> Refused:
    return Refused(f"\"{kernel}\" not implemented for '{dtype}'", releases.MissingDtypeError)


def check(call: OperatorCall) -> None:
    """Refuse a call whose dtype CUDA's kernel lacks."""
    # An empty operand makes the kernel return before it looks at the dtype.
    if not call.tensors or any(tensor.empty and not tensor.written for tensor in call.tensors):
        return
    family, dtype = call.family, call.tensors[0].dtype
    inputs = [tensor for tensor in call.tensors if tensor.name != "out" and not tensor.zero_dim]
    if family in _PROMOTING and any(tensor.dtype != dtype for tensor in inputs):
        return
    if kernel := _LACKING.get((call.key, family, dtype)):
        raise lacks(kernel, dtype)
    if call.key == "CUDA":
        _check_special(call, dtype)
    elif (
        family == "sparse_sampled_addmm"
        and dtype in HALF_PRECISION
        and not releases.SAMPLED_ADDMM_TAKES_HALF_PRECISION
    ):
        raise lacks("sampled_addmm_out_sparse_csr", dtype)


def _check_special(call: OperatorCall, dtype: str) -> None:
    is_deterministic = torch.are_deterministic_algorithms_enabled()
    by_adding = ("sum", "mean") if is_deterministic else ("sum",)
    if call.family == "index_add" and dtype == "Bool" and is_deterministic:
        raise Refused("expected scalar type Long but found Bool")
    if call.family == "scatter_reduce" and call.options.get("reduce") not in by_adding and dtype in UNORDERED:
        raise lacks("cuda_scatter_gather_base_kernel_func", dtype)
    if call.family == "sort" and dtype == "Bool" and not releases.SORTS_BOOLEANS:
        raise Refused("Sort currently does not support bool dtype on CUDA.")
    if call.family == "angle" and dtype in HALF_PRECISION and not releases.ANGLE_TAKES_HALF_PRECISION:
        raise lacks("angle_cuda", dtype)
    if call.family == "histc" and dtype == "Half":
        raise Refused("HalfTensor is not supported")
    if call.family == "_convolution" and dtype == "Long":
        raise Refused(f"getCudnnDataTypeFromScalarType() not supported for {dtype}")
    if call.family in _ONE_DTYPE:
        for tensor in call.named(*_ONE_DTYPE[call.family]):
            if tensor.dtype != dtype:
                raise Refused(f"expected scalar type {dtype} but found {tensor.dtype}")


# The arguments that must have the first one's dtype, although the CPU allows them another.
_ONE_DTYPE = {
    **dict.fromkeys(("native_layer_norm", "native_group_norm", "multi_margin_loss"), ("weight", "bias")),
    "_thnn_fused_lstm_cell": ("cx",),
    "_thnn_fused_gru_cell": ("hx",),
}
