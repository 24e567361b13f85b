"""What PyTorch's NCCL backend refuses, in its words."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributed import DistBackendError

_DTYPES = "uint8 int8 int32 int64 bool float16 bfloat16 float32 float64 complex32 complex64 complex128"
_CPP_NAMES = {"int16": "Short", "uint16": "UInt16", "uint32": "UInt32", "uint64": "UInt64"}


def gpu_of(tensors: Sequence[Tensor], bound: torch.device | None) -> torch.device:
    """The one GPU of a call's tensors. `bound` is the group's `device_id`."""
    if not tensors:
        raise ValueError("Tensor list must be nonempty")
    for tensor in tensors:
        if not tensor.is_cuda:
            raise ValueError("Tensors must be CUDA and dense")
        if tensor.layout != torch.strided:
            raise RuntimeError(
                "NCCL does not support all_reduce with sparse tensors. Please use dense tensors instead."
            )
        if tensor.device != tensors[0].device:
            raise ValueError(
                f"Tensors must be on the same device, but got devices {tensors[0].device} and {tensor.device}"
            )
        dtype = str(tensor.dtype).removeprefix("torch.")
        if dtype not in _DTYPES.split() and not dtype.startswith(("float8", "float4")):
            raise TypeError(
                "Input tensor data type is not supported for NCCL process group: "
                + _CPP_NAMES.get(dtype, dtype)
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


def contiguous(tensor: Tensor) -> Tensor:
    """Return the tensor, or refuse one that has gaps."""
    formats = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)
    if tensor.layout == torch.strided and not any(
        tensor.is_contiguous(memory_format=layout) for layout in formats
    ):
        raise ValueError("Tensors must be contiguous")
    return tensor


def one_for_each_rank(lists: Sequence[Sequence[Tensor]], size: int) -> Sequence[Tensor]:
    if len(lists) != 1 or len(lists[0]) != size:
        raise ValueError(f"Expected a list of {size} tensors, one for each rank of the group")
    return lists[0]


def gathers(whole: Tensor, part: Tensor, size: int) -> None:
    if whole.dtype != part.dtype:
        raise TypeError("output tensor must have the same type as input tensor")
    if whole.numel() != part.numel() * size:
        raise ValueError("output tensor size must be equal to world_size times input tensor size")


def scatters(whole: Tensor, part: Tensor, size: int) -> None:
    if whole.dtype != part.dtype:
        raise TypeError("input tensor must be the same type as the output tensor.")
    if whole.numel() != part.numel() * size:
        raise ValueError("input tensor must be the same size as output size times world size")


def rows_for_each_rank(tensor: Tensor, rows: list[int], size: int) -> list[int]:
    """How many of a tensor's rows go to each rank: as `rows` says, or else equally many."""
    if not rows and len(tensor) % size:
        raise RuntimeError("Tensor's dim 0 does not divide equally across group size")
    if rows and len(rows) != size:
        raise RuntimeError("Number of tensor splits not equal to group size")
    if rows and sum(rows) != len(tensor):
        raise RuntimeError("Split sizes doesn't match total dim 0 size")
    return rows or [len(tensor) // size] * size


def member(rank: int, size: int) -> int:
    if not 0 <= rank < size:
        raise ValueError(f"invalid rank {rank} for a group of {size}")
    return rank


def reduction(name: str, dtype: torch.dtype) -> None:
    """Refuse a reduction that NCCL lacks for the dtype."""
    if name in ("BAND", "BOR", "BXOR"):
        raise ValueError(f"Cannot use ReduceOp.{name} with NCCL")
    if name == "AVG" and dtype == torch.bool:
        raise TypeError("Cannot use ReduceOp.AVG with boolean inputs")
    if name == "PREMUL_SUM" and not dtype.is_floating_point:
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
