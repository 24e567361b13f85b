"""The sizes, layouts and dtypes that CUDA's special matrix products insist on."""

import torch
from torch import Tensor

from samedevice.model import cards
from samedevice.pytorch import gpu, releases
from samedevice.pytorch.cuda.rules import dtypes
from samedevice.pytorch.engine.dtype_groups import HALF_PRECISION, HALF_PRECISION_DTYPES, INTEGERS, cpp_name
from samedevice.pytorch.engine.operator_call import OperatorCall, Refused
from samedevice.pytorch.engine.stand_ins.invocation import Invocation
from samedevice.pytorch.engine.stand_ins.registry import checks


def _are_matrices(call: Invocation) -> bool:
    """If not, the CPU's kernel says what is wrong."""
    return call.self.dim() == call.mat2.dim() == 2 and call.self.size(1) == call.mat2.size(0)


@checks("_int_mm")
def _check_integer_product(call: Invocation) -> None:
    if not _are_matrices(call):
        return
    if (rows := call.self.size(0)) <= 16:
        raise Refused(f"self.size(0) needs to be greater than 16, but got {rows}")
    for name in ("self", "mat2"):
        if not (columns := call.arguments[name].size(1)) or columns % 8:
            raise Refused(f"{name}.size(1) needs to be greater than 0 and a multiple of 8, but got {columns}")


def _shape(matrix: Tensor) -> str:
    return "({}x{})".format(*matrix.shape)


@checks("_scaled_mm", "_scaled_mm_v2")
def _check_float8_product(call: Invocation) -> None:
    left, right = call.self, call.mat2
    if not _are_matrices(call) or left.element_size() != 1 or 0 in (*left.shape, *right.shape):
        return
    if left.size(1) % 16:
        raise Refused(
            f"Expected trailing dimension of mat1 to be divisible by 16 but got mat1 shape: {_shape(left)}."
        )
    if right.size(1) % 16:
        raise Refused(f"mat2 shape {_shape(right)} must be divisible by 16")
    if left.dtype == right.dtype == torch.float8_e5m2:
        raise Refused("Multiplication of two Float8_e5m2 matrices is not supported", ValueError)
    _check_float8_result(call)
    if gpu.capability() < cards.BLACKWELL and (left.stride(1) != 1 or right.stride(0) != 1):
        raise Refused("Only multiplication of row-major and column-major matrices is supported by cuBLASLt")


def _check_float8_result(call: Invocation) -> None:
    result = call.out_dtype or call.self.dtype
    if call.bias is not None:
        if result == torch.float:
            raise Refused("Bias is not supported when out_dtype is set to Float32")
        if call.bias.dtype not in HALF_PRECISION_DTYPES:
            raise Refused(f"Bias must be BFloat16 or Half, but got {cpp_name(call.bias.dtype)}")
    is_by_row = isinstance(call.scale_a, Tensor) and call.scale_a.numel() == call.self.size(0) > 1
    takes_float32 = releases.ROW_SCALING_GIVES_FLOAT32
    if is_by_row and result not in HALF_PRECISION_DTYPES and not (takes_float32 and result == torch.float):
        kinds = "bf16, fp16, and fp32" if takes_float32 else "bf16 and fp16"
        raise Refused(
            f"Only {kinds} high precision output types are supported for row-wise scaling.", ValueError
        )


@checks("mm", "bmm", "addmm", "baddbmm", when=lambda call: ".dtype" in call.name)
def _check_result_dtype(call: Invocation) -> None:
    given = (call.mat2 if "mat2" in call.arguments else call.batch2).dtype
    if call.out_dtype != given and not (call.out_dtype == torch.float and given in HALF_PRECISION_DTYPES):
        raise Refused("out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs")


def _is_too_narrow_for_cusparse(call: OperatorCall) -> bool:
    return call.tensors[0].dtype in HALF_PRECISION | INTEGERS


@checks("mm", "addmm", keys=("SparseCUDA",), when=_is_too_narrow_for_cusparse)
def _check_sparse_product(call: Invocation) -> None:
    """A product whose second matrix is sparse has another kernel."""
    if not call.mat2.is_sparse:
        raise dtypes.lacks("addmm_sparse_cuda", cpp_name(call.mat2.dtype))


@checks("add", keys=("SparseCsrCUDA",), when=_is_too_narrow_for_cusparse)
def _check_compressed_sum(call: Invocation) -> None:
    if call.operator == "aten::add_.Tensor" and call.self.is_sparse_csr and call.other.is_sparse_csr:
        raise dtypes.lacks("add_out_sparse_csr_cuda_impl", cpp_name(call.self.dtype))
