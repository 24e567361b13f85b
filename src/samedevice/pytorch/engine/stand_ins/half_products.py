"""Which half-precision products are computed in float32 and rounded. The core does most of them itself."""

import torch

from samedevice.pytorch.engine import core
from samedevice.pytorch.engine.dtype_groups import cpp_name
from samedevice.pytorch.engine.operator_call import OperatorCall
from samedevice.pytorch.engine.stand_ins.precision import widened
from samedevice.pytorch.engine.stand_ins.registry import ANY_GPU, stands_in_for

# Torch's questions about the processor. Old releases lack them, and then have no fast kernels to speak of.
_IS_FAST = {torch.half: "_is_amx_fp16_supported", torch.bfloat16: "_is_avx512_bf16_supported"}
SLOW_DTYPES = [dtype for dtype, question in _IS_FAST.items() if not getattr(torch.cpu, question, bool)()]


def install() -> None:
    core.widen_products(torch.half in SLOW_DTYPES, torch.bfloat16 in SLOW_DTYPES)
    for name in ("_convolution", "convolution_backward"):
        stands_in_for(name, keys=ANY_GPU, when=_is_slow_and_wrapped)(widened(f"aten::{name}"))


def _is_slow_and_wrapped(call: OperatorCall) -> bool:
    """These convolutions have wrappers in Python, whose own calls do not go through the core."""
    is_wrapped = call.options.get("transposed") or not all(tensor.plain for tensor in call.tensors)
    dtypes = {tensor.dtype for tensor in call.tensors}
    return bool(is_wrapped) and any(dtypes == {cpp_name(slow)} for slow in SLOW_DTYPES)
