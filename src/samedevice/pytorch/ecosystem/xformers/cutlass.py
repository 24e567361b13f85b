"""What xformers' CUTLASS kernels take."""

from collections.abc import Iterator
from typing import ClassVar

import torch
from torch import Tensor

from samedevice.pytorch.ecosystem.xformers import biases, kernels

__all__ = ["BwOp", "FwOp"]

_ALIGNMENT = 16  # bytes


class FwOp(kernels.Kernel):
    NAME = "cutlassF-pt"
    SUPPORTED_DTYPES: ClassVar[set[torch.dtype]] = {torch.float32, torch.float16, torch.bfloat16}
    SUPPORTED_MAX_K = 65536
    REFUSED_BIASES: ClassVar[tuple[type, ...]] = (
        biases.LocalAttentionFromBottomRightMask,
        biases.BlockDiagonalPaddedKeysMask,
    )

    @classmethod
    def reasons_against(cls, inputs: kernels.Inputs) -> Iterator[str]:
        yield from super().reasons_against(inputs)
        size, capability = inputs.query.element_size(), inputs.capability or (0, 0)
        uses_tensor_cores = capability[0] >= (7 if size == 2 else 8)
        alignment = _ALIGNMENT // size if uses_tensor_cores else 1
        yield from kernels.misalignments("query", inputs.query, alignment)
        yield from kernels.misalignments("value", inputs.value, alignment)
        if inputs.dense_bias is not None:
            yield from _misalignments_of_bias(inputs.dense_bias)


class BwOp(FwOp):
    NAME = "cutlassB-pt"
    REFUSED_BIASES = (
        *FwOp.REFUSED_BIASES,
        biases.LowerTriangularFromBottomRightLocalAttentionMask,
        biases.BlockDiagonalCausalLocalAttentionFromBottomRightMask,
        biases.BlockDiagonalCausalWithOffsetPaddedKeysMask,
    )


def _misalignments_of_bias(bias: Tensor) -> Iterator[str]:
    alignment = _ALIGNMENT // bias.element_size()
    if any(stride % alignment for stride in bias.stride()[:-1]):
        yield f"attn_bias.stride(-2) % {alignment} != 0 (attn_bias.stride() = {bias.stride()})"
        yield (
            "HINT: To use an `attn_bias` with a sequence length that is not a multiple of 8, you need to "
            "ensure memory is aligned by slicing a bigger tensor. Example: use "
            "`attn_bias = torch.zeros([1, 1, 5, 8])[:,:,:,:5]` instead of `torch.zeros([1, 1, 5, 5])`"
        )
    if bias.stride(-1) > 1:
        yield (
            f"attn_bias.stride(-1) > 1 (attn_bias.stride() = {bias.stride()}) "
            "- you should call `.contiguous()` on the bias"
        )
