"""Dtypes that the CPU's kernel has and CUDA's lacks."""

from samedevice.pytorch import releases
from samedevice.pytorch.engine.operator_call import Call, Refusal

_INTEGERS = frozenset({"Byte", "Char", "Short", "Int", "Long"})
_REDUCED = frozenset({"Half", "BFloat16"})
_UNORDERED = frozenset({"Bool", "ComplexFloat", "ComplexDouble"})

# Family: the name that CUDA's kernel gives itself, and the dtypes that it lacks.
_LACKING: dict[str, tuple[str, frozenset[str]]] = {
    **dict.fromkeys(("mm", "addmm", "addbmm", "_addmm_activation"), ("addmm_cuda", _INTEGERS)),
    **dict.fromkeys(("bmm", "baddbmm"), ("baddbmm_cuda", _INTEGERS)),
    **dict.fromkeys(("dot", "vdot"), ("dot", _INTEGERS)),
    "addmv": ("addmv_impl_cuda", _INTEGERS),
    "avg_pool2d": ("avg_pool2d_out_cuda_frame", _INTEGERS),
    "avg_pool3d": ("avg_pool3d_out_cuda", _INTEGERS),
    "max_pool2d_with_indices": ("max_pool2d_with_indices_out_cuda_frame", _INTEGERS),
    "max_pool3d_with_indices": ("max_pool3d_with_indices_out_frame", _INTEGERS),
    "upsample_bilinear2d": ("upsample_bilinear2d_out_frame", _INTEGERS),
    "_upsample_bilinear2d_aa": ("upsample_bilinear2d_out_frame", _INTEGERS),
    "upsample_bicubic2d": ("upsample_bicubic2d_out_frame", _INTEGERS),
    "_upsample_bicubic2d_aa": ("upsample_bilinear2d_out_frame", _INTEGERS),
    "histc": ("histc", frozenset({"BFloat16"})),
    "igamma": ("igamma_cuda", _REDUCED),
    "igammac": ("igammac_cuda", _REDUCED),
    "index_reduce": ("index_reduce", _UNORDERED),
    "native_dropout_backward": ("masked_scale", _INTEGERS | _UNORDERED),
}


def check(call: Call) -> None:
    # An empty operand makes the kernel return before it looks at the dtype.
    if call.key != "CUDA" or not call.tensors or any(t.empty and not t.written for t in call.tensors):
        return
    dtype = call.tensors[0].dtype
    kernel, lacking = _LACKING.get(call.family, ("", frozenset()))
    if call.family == "scatter_reduce" and call.options.get("reduce") != "sum":
        kernel, lacking = "cuda_scatter_gather_base_kernel_func", _UNORDERED
    if call.family in ("igamma", "igammac") and any(
        t.dtype != dtype and not t.zero_dim for t in call.tensors
    ):
        return  # promoted to a wider one
    if dtype in lacking:
        raise Refusal(f"\"{kernel}\" not implemented for '{dtype}'", releases.MissingDtypeError)
    if call.family == "histc" and dtype == "Half":
        raise Refusal("HalfTensor is not supported")
    if call.family == "_convolution" and dtype == "Long":
        raise Refusal(f"getCudnnDataTypeFromScalarType() not supported for {dtype}")
    if call.family in ("native_layer_norm", "native_group_norm"):  # the CPU allows float32 parameters
        for parameter in call.named("weight", "bias"):
            if parameter.dtype != dtype:
                raise Refusal(f"expected scalar type {dtype} but found {parameter.dtype}")
