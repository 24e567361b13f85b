"""Dtypes that the CPU's kernel has and CUDA's lacks."""

from samedevice.pytorch import releases
from samedevice.pytorch.engine.dtype_groups import HALF_PRECISION, INTEGERS, UNORDERED
from samedevice.pytorch.engine.operator_call import OperatorCall, Refused

# Family: the name that CUDA's kernel gives itself, and the dtypes that it lacks.
_LACKING: dict[str, tuple[str, frozenset[str]]] = {
    **dict.fromkeys(("mm", "addmm", "addbmm", "_addmm_activation"), ("addmm_cuda", INTEGERS)),
    **dict.fromkeys(("bmm", "baddbmm"), ("baddbmm_cuda", INTEGERS)),
    **dict.fromkeys(("dot", "vdot"), ("dot", INTEGERS)),
    "addmv": ("addmv_impl_cuda", INTEGERS),
    "avg_pool2d": ("avg_pool2d_out_cuda_frame", INTEGERS),
    "avg_pool3d": ("avg_pool3d_out_cuda", INTEGERS),
    "max_pool2d_with_indices": ("max_pool2d_with_indices_out_cuda_frame", INTEGERS),
    "max_pool3d_with_indices": ("max_pool3d_with_indices_out_frame", INTEGERS),
    "upsample_bilinear2d": ("upsample_bilinear2d_out_frame", INTEGERS),
    "_upsample_bilinear2d_aa": ("upsample_bilinear2d_out_frame", INTEGERS),
    "upsample_bicubic2d": ("upsample_bicubic2d_out_frame", INTEGERS),
    "_upsample_bicubic2d_aa": ("upsample_bilinear2d_out_frame", INTEGERS),
    "histc": ("histc", frozenset({"BFloat16"})),
    "igamma": ("igamma_cuda", HALF_PRECISION),
    "igammac": ("igammac_cuda", HALF_PRECISION),
    "index_reduce": ("index_reduce", UNORDERED),
    "native_dropout_backward": ("masked_scale", INTEGERS | UNORDERED),
}


def check(call: OperatorCall) -> None:
    """Refuse a call whose dtype CUDA's kernel lacks."""
    # An empty operand makes the kernel return before it looks at the dtype.
    if (
        call.key != "CUDA"
        or not call.tensors
        or any(tensor.empty and not tensor.written for tensor in call.tensors)
    ):
        return
    dtype = call.tensors[0].dtype
    kernel, lacking = _LACKING.get(call.family, ("", frozenset()))
    if call.family == "scatter_reduce" and call.options.get("reduce") != "sum":
        kernel, lacking = "cuda_scatter_gather_base_kernel_func", UNORDERED
    if call.family in ("igamma", "igammac") and any(
        tensor.dtype != dtype and not tensor.zero_dim for tensor in call.tensors
    ):
        return  # promoted to a wider one
    if dtype in lacking:
        raise Refused(f"\"{kernel}\" not implemented for '{dtype}'", releases.MissingDtypeError)
    if call.family == "histc" and dtype == "Half":
        raise Refused("HalfTensor is not supported")
    if call.family == "_convolution" and dtype == "Long":
        raise Refused(f"getCudnnDataTypeFromScalarType() not supported for {dtype}")
    if call.family in ("native_layer_norm", "native_group_norm"):  # the CPU allows float32 parameters
        for parameter in call.named("weight", "bias"):
            if parameter.dtype != dtype:
                raise Refused(f"expected scalar type {dtype} but found {parameter.dtype}")
