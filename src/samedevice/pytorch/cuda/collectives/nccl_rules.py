"""What PyTorch's NCCL backend refuses, in its words."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributed import DistBackendError

from samedevice.pytorch import releases
from samedevice.pytorch.cuda.collectives import core
from samedevice.pytorch.explanations import explained

_LACKED_DTYPES = ("Short", "UInt16", "UInt32", "UInt64", "Float8_e8m0fnu")
_REDUCED_FLOAT8 = ("Float8_e4m3fn", "Float8_e5m2")
_NOT_FOR_COMPLEX = ("PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR")


def gpu_of(tensors: Sequence[Tensor], bound: torch.device | None) -> torch.device:
    """The one GPU of the tensors whose addresses NCCL is given. `bound` is the group's `device_id`.

    torch does not compare them for every call. NCCL's kernel would then use another device's memory.
    """
    for tensor in tensors:
        on_gpu(tensor)
        if tensor.device != tensors[0].device:
            raise ValueError(
                f"Tensors must be on the same device, but got devices {tensors[0].device} and {tensor.device}"
            )
    if bound not in (None, tensors[0].device):
        raise DistBackendError(
            "Attempt to perform collective on tensor not on device passed to init_process_group: "
            f"tensor found on device {tensors[0].device} but backend constrained to {bound}"
        )
    return tensors[0].device


def only(tensors: Sequence[Tensor]) -> Tensor:
    if len(tensors) != 1:
        raise RuntimeError("Expecting one tensor only but got multiple.")
    return tensors[0]


def on_gpu(tensor: Tensor) -> None:
    if not tensor.is_cuda:
        raise ValueError("Tensors must be CUDA and dense")
    if tensor.layout != torch.strided:
        raise RuntimeError(
            "NCCL does not support all_reduce with sparse tensors. Please use dense tensors instead."
        )


def chooses_the_gpu(tensor: Tensor) -> None:
    """For a tensor that torch does not check before it makes its device the current one."""
    if not tensor.is_cuda:
        message = f"CUDAGuardImpl initialized with non-CUDA DeviceType: {tensor.device.type}"
        raise RuntimeError(explained(message, "NCCL takes only GPU tensors"))


def contiguous(tensor: Tensor) -> Tensor:
    """Return the tensor, or refuse one that is not on a GPU, or not in one of the usual orders."""
    on_gpu(tensor)
    formats = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)
    if not any(tensor.is_contiguous(memory_format=layout) for layout in formats):
        raise ValueError("Tensors must be contiguous")
    return tensor


def message(tensor: Tensor) -> Tensor:
    """Return a tensor that is sent or received. Its elements may be in any order."""
    on_gpu(tensor)
    if releases.NCCL_MESSAGES_MUST_BE_DENSE and not core.fills_its_memory(tensor):
        raise ValueError("Tensors for P2P must be non-overlapping and dense")
    data_type(tensor, complex_as_real=True)
    return tensor


def coalesced(tensors: Sequence[Tensor]) -> None:
    if not tensors:
        raise ValueError("Tensor list must be nonempty")
    for tensor in tensors:
        on_gpu(tensor)
        if tensor.dtype != tensors[0].dtype:
            raise TypeError("Tensors must have identical type")
        if not core.fills_its_memory(tensor):
            raise ValueError("Tensors must be non-overlapping and dense")
        if tensor.device != tensors[0].device:
            raise ValueError("Expected list of tensors on the same device")


def _lacks_dtype(tensor: Tensor) -> bool:
    return tensor.is_complex() or core.dtype_name(tensor) in _LACKED_DTYPES


def data_type(tensor: Tensor, *, complex_as_real: bool = False) -> None:
    """Refuse a dtype that NCCL lacks. Some calls give it complex numbers as pairs of real ones."""
    if _lacks_dtype(tensor) and not (complex_as_real and tensor.is_complex()):
        raise TypeError(
            f"Input tensor data type is not supported for NCCL process group: {core.dtype_name(tensor)}"
        )


def pairwise_data_type(tensor: Tensor) -> None:
    """As `data_type`, in the words of the calls that are made of sends and receives."""
    if _lacks_dtype(tensor):
        raise RuntimeError(f"Unconvertible NCCL type {core.dtype_name(tensor)}")


def list_of_root(call: str, lists: Sequence[Sequence[Tensor]], model: Tensor, size: int) -> Sequence[Tensor]:
    """The list that `gather` fills or that `scatter` hands out, each of whose tensors is like the model."""
    role = "output" if call == "gather" else "input"
    if len(lists) != 1:
        problem = f"requires a single-element {role} list containing a list with {size} tensors."
    elif len(lists[0]) != size:
        problem = (
            f"Incorrect {role} list size {len(lists[0])}. "
            f"{role.capitalize()} list size should be {size}, same as size of the process group."
        )
    else:
        problem = core.first_difference(lists[0], model)
    if problem:
        raise ValueError(f"ProcessGroupNCCL::{call}: {problem}")
    return lists[0]


def root(call: str, rank: int, size: int) -> int:
    if not 0 <= rank < size:
        raise ValueError(f"ProcessGroupNCCL::{call}: invalid root rank: {rank}")
    return rank


def one_for_each_rank(parts: Sequence[Tensor], size: int) -> Sequence[Tensor]:
    """torch does not count them. NCCL ignores any more, and would go beyond the end of too few."""
    if not parts:
        raise RuntimeError("Received an empty list")
    if len(parts) < size:
        raise ValueError(f"Expected a list of {size} tensors, one for each rank of the group")
    return parts[:size]


def have_one_shape(parts: Sequence[Tensor]) -> bool:
    """Whether torch stacks the parts in a tensor like the first, and gives NCCL that in their place."""
    return all(part.shape == parts[0].shape for part in parts)


def own_part(step: str, part: Tensor, tensor: Tensor) -> None:
    """For parts of several shapes, each of which is a `step` of its own."""
    if part.numel() != tensor.numel():
        raise ValueError(f"Tensor input and output of {step} must have the same number of elements")


def gathers(whole: Tensor, part: Tensor, size: int, prefix: str = "") -> None:
    if whole.dtype != part.dtype:
        raise TypeError("output tensor must have the same type as input tensor")
    if whole.numel() != part.numel() * size:
        raise ValueError(f"{prefix}output tensor size must be equal to world_size times input tensor size")


def scatters(whole: Tensor, part: Tensor, size: int) -> None:
    if whole.dtype != part.dtype:
        raise TypeError("input tensor must be the same type as the output tensor.")
    if whole.numel() != part.numel() * size:
        raise ValueError("input tensor must be the same size as output size times world size")


def rows_for_each_rank(tensor: Tensor, rows: list[int], size: int) -> list[int]:
    """How many of a tensor's rows go to each rank: as `rows` says, or else equally many."""
    if any(count < 0 for count in rows):
        raise RuntimeError("Split sizes must be non-negative")
    if not rows and tensor.size(0) % size:
        raise RuntimeError("Tensor's dim 0 does not divide equally across group size")
    if rows and len(rows) != size:
        raise RuntimeError("Number of tensor splits not equal to group size")
    if rows and sum(rows) != tensor.size(0):
        raise RuntimeError("Split sizes doesn't match total dim 0 size")
    return rows or [len(tensor) // size] * size


def member(rank: int, size: int) -> int:
    if not 0 <= rank < size:
        raise ValueError(f"invalid rank {rank} for a group of {size}")
    return rank


def reducible(tensor: Tensor) -> None:
    """Refuse the kinds of float8 that NCCL can move but not reduce."""
    name = core.dtype_name(tensor)
    if name.startswith("Float8") and not releases.NCCL_REDUCES_FLOAT8:
        raise RuntimeError("Float8 dtypes are not currenlty supported for NCCL reductions")
    if name.startswith("Float8") and name not in _REDUCED_FLOAT8:
        raise RuntimeError("Unsupported Float8 type for NCCL reduction")


def complex_reduction(call: str, name: str, tensor: Tensor) -> None:
    if tensor.is_complex() and name in _NOT_FOR_COMPLEX:
        explanation = f"NCCL does not support ReduceOp.{name} for complex tensors"
        raise RuntimeError(explained(f"{call} does not supporton complex tensors", explanation))


def reduction(name: str, dtype: torch.dtype) -> None:
    """Refuse a reduction that NCCL lacks for the dtype."""
    if name in ("BAND", "BOR", "BXOR"):
        raise ValueError(f"Cannot use ReduceOp.{name} with NCCL")
    if name == "AVG" and dtype == torch.bool:
        raise TypeError("Cannot use ReduceOp.AVG with boolean inputs")
    if name != "PREMUL_SUM" or dtype.to_real() in (torch.float16, torch.float32, torch.float64):
        return
    if not releases.NCCL_PREMULTIPLIES_BFLOAT16:
        raise TypeError("PreMulSum Data type must be half, float, or double")
    if dtype != torch.bfloat16:
        raise TypeError("PreMulSum Data type must be half, float, bfloat16 or double")


def lacking(call: str) -> Exception:
    return NotImplementedError(f"ProcessGroupNCCL does not support {call}")


def duplicate_gpu(rank: int, peer: int, gpu: int) -> Exception:
    return DistBackendError(
        "NCCL error: invalid usage\nncclInvalidUsage: This usually reflects invalid usage of NCCL library.\n"
        f"Last error:\nDuplicate GPU detected : rank {rank} and rank {peer} both on CUDA device {gpu}"
    )


def disagreement(how: str) -> Exception:
    return DistBackendError(f"The ranks disagree: {how}. NCCL would hang here, or give wrong values.")
