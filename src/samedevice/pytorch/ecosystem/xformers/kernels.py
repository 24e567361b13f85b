"""What xformers' kernels have in common when they say why they do not take a call."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from samedevice.pytorch.ecosystem.xformers import biases


class Inputs(NamedTuple):
    query: Tensor
    key: Tensor
    value: Tensor
    attn_bias: Any
    p: float
    output_dtype: torch.dtype | None

    @property
    def dense_bias(self) -> Tensor | None:
        if isinstance(self.attn_bias, biases.LowerTriangularMaskWithTensorBias):
            return self.attn_bias._bias
        return self.attn_bias if isinstance(self.attn_bias, Tensor) else None

    @property
    def capability(self) -> tuple[int, int] | None:
        return torch.cuda.get_device_capability(self.query.device) if self.query.is_cuda else None


class Kernel:
    """Programs name a kernel by its class, and read these constants from it."""

    NAME: ClassVar[str]
    SUPPORTED_DTYPES: ClassVar[set[torch.dtype]]
    SUPPORTED_MAX_K: ClassVar[int]
    CUDA_MINIMUM_COMPUTE_CAPABILITY: ClassVar[tuple[int, int]] = (5, 0)
    REFUSED_BIASES: ClassVar[tuple[type, ...]] = ()

    @classmethod
    def is_available(cls) -> bool:
        return True

    @classmethod
    def reasons_against(cls, inputs: Inputs) -> Iterator[str]:
        query, capability, oldest = inputs.query, inputs.capability, cls.CUDA_MINIMUM_COMPUTE_CAPABILITY
        if max(query.size(-1), inputs.value.size(-1)) > cls.SUPPORTED_MAX_K:
            yield f"max(query.shape[-1], value.shape[-1]) > {cls.SUPPORTED_MAX_K}"
        if capability is None:
            yield f"device={query.device.type} (supported: {{'cuda'}})"
        elif capability < oldest:
            yield (
                f"requires device with capability > {oldest} "
                f"but your GPU has capability {capability} (too old)"
            )
        if query.dtype not in cls.SUPPORTED_DTYPES:
            yield f"dtype={query.dtype} (supported: {cls.SUPPORTED_DTYPES})"
        bias = inputs.attn_bias
        is_known = bias is None or isinstance(bias, Tensor | biases.AttentionBias)
        if not is_known or (Tensor if isinstance(bias, Tensor) else type(bias)) in cls.REFUSED_BIASES:
            yield f"attn_bias type is {type(bias)}"
        if inputs.output_dtype not in (None, query.dtype):
            yield "Custom output dtype not supported"
        if query.dtype == torch.bfloat16 and (capability is None or capability[0] < 8):
            yield "bf16 is only supported on A100+ GPUs"


def misalignments(name: str, tensor: Tensor, alignment: int) -> Iterator[str]:
    if tensor.size(-1) % alignment:
        yield f"{name}.shape[-1] % {alignment} != 0"
    elif tensor.stride(-2) % alignment:
        yield f"{name}.stride(-2) % {alignment} != 0 ({name}.stride() = {tensor.stride()})"
    if tensor.stride(-1) > 1:
        yield (
            f"{name}.stride(-1) > 1 ({name}.stride() = {tensor.stride()}) "
            "- you should call `.contiguous()` on the input"
        )
