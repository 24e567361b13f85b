"""What xformers' flash kernels take."""

from collections.abc import Iterator
from typing import ClassVar

import torch

from samedevice.pytorch.ecosystem.xformers import biases, kernels

__all__ = ["BwOp", "FwOp"]


class FwOp(kernels.Kernel):
    NAME = "fa2F"
    SUPPORTED_DTYPES: ClassVar[set[torch.dtype]] = {torch.float16, torch.bfloat16}
    SUPPORTED_MAX_K = 256
    CUDA_MINIMUM_COMPUTE_CAPABILITY = (8, 0)
    REFUSED_BIASES: ClassVar[tuple[type, ...]] = (torch.Tensor, biases.LowerTriangularMaskWithTensorBias)

    @classmethod
    def reasons_against(cls, inputs: kernels.Inputs) -> Iterator[str]:
        query, bias = inputs.query, inputs.attn_bias
        if query.size(-1) != inputs.value.size(-1):
            yield "query.shape[-1] != value.shape[-1]"
        yield from super().reasons_against(inputs)
        yield from kernels.misalignments("query", query, 8)
        if isinstance(bias, biases.BlockDiagonalCausalMask):
            if bias.q_seqinfo.seqstart_py != bias.k_seqinfo.seqstart_py:
                yield "Only support BlockDiagonalCausalMask if equal numbers of keys and queries"
        elif isinstance(bias, biases.LowerTriangularMask) and query.size(1) != inputs.key.size(1):
            yield "Only support LowerTriangularMask if equal number ofkeys and queries"


class BwOp(FwOp):
    NAME = "fa2B"
    REFUSED_BIASES = (
        *FwOp.REFUSED_BIASES,
        biases.BlockDiagonalPaddedKeysMask,
        biases.BlockDiagonalCausalWithOffsetPaddedKeysMask,
    )
