"""What PyTorch's Gloo backend refuses of GPU tensors alone. Gloo itself makes the other checks."""

from collections.abc import Sequence

from torch import Tensor

from samedevice.pytorch.cuda.collectives import core


def alike(call: str, tensors: Sequence[Tensor], model: Tensor) -> None:
    """Refuse a tensor of another type than the model. A CPU tensor is one, but that of another GPU is not."""
    if any(tensor.type() != model.type() for tensor in tensors):
        raise RuntimeError(f"ProcessGroupGloo::{call}: {core.first_difference(tensors, model)}")


def exchanged_lists(tensors: Sequence[Tensor]) -> None:
    if len({tensor.is_cuda for tensor in tensors}) > 1:
        raise RuntimeError("ProcessGroupGloo::alltoall: input and output tensors must have the same type")
    if len({tensor.device for tensor in tensors}) > 1:
        raise RuntimeError("input and output tensors must be on the same device")


def exchanged_tensors(output: Tensor, whole: Tensor) -> None:
    if output.device != whole.device:
        raise RuntimeError("output tensor and input tensor must be on the same type of device")


def coalesced_reduction(tensors: Sequence[Tensor]) -> Exception:
    """Gloo has this call for the CPU only."""
    if len({tensor.type() for tensor in tensors}) > 1:
        reason = "tensors must all have the same type"
    elif len({tensor.device for tensor in tensors}) > 1:
        reason = "tensors must all be on the same device"
    else:
        reason = "unsupported device type cuda"
    return RuntimeError(f"ProcessGroupGloo::allreduce_coalesced: {reason}")


def unchecked(action: str, tensor: Tensor) -> Exception:
    """For a call that takes every tensor for a CPU tensor, and so would crash."""
    return RuntimeError(
        f"Gloo cannot {action} a tensor on {tensor.device} "
        "(it does not check this: it would use the GPU's address as one of the host's)"
    )
