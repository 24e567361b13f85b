"""What MPS has as one operator, and other devices compose. These stand above autograd."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch import releases
from samedevice.pytorch.engine.dtype_groups import INTEGERS
from samedevice.pytorch.engine.operator_call import OperatorCall, Refused
from samedevice.pytorch.engine.stand_ins import recurrent
from samedevice.pytorch.engine.stand_ins.registry import also_route, stands_in_for
from samedevice.pytorch.mps.rules import operators, placement

_IN_ANY_MODE = ("AutogradMPS", "MPS")  # inference mode passes over autograd's key


def is_whole_layer(call: OperatorCall) -> bool:
    return call.family in ("linear", "lstm", "linalg_svd", "scaled_dot_product_attention")


def check(call: OperatorCall) -> None:
    if call.family == "linear":
        _check_linear(call)
    elif call.family == "lstm" and call.spans_devices and call.tensors[0].on_gpu:
        raise Refused(placement.NO_PLACEHOLDER)


def _check_linear(call: OperatorCall) -> None:
    for tensor in call.named("input", "weight", "bias"):
        if tensor.dtype in INTEGERS | {"Bool"}:
            noun = tensor.name if tensor.name == "bias" else f"{tensor.name}s"
            raise Refused(f"MPS device does not support linear for non-float {noun}")
        if not tensor.on_gpu:
            wording = f"Tensor for argument {tensor.name} is on cpu but expected on mps"
            raise Refused(wording if releases.MPS_LINEAR_CHECKS_DEVICES else placement.NO_PLACEHOLDER)


@stands_in_for("scaled_dot_product_attention", keys=_IN_ANY_MODE)
def _attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, *args: Any, **options: Any
) -> Tensor:
    """MPS always takes the math kernel. The composite would ask a table of kernels that lacks MPS here."""
    operands = (query, key, value)
    is_sound = all(
        (each.device, each.dtype) == (query.device, query.dtype) and each.dim() > 1 for each in operands
    )
    if not is_sound or (mask is not None and mask.dtype not in (torch.bool, torch.float, query.dtype)):
        composite = torch._C.DispatchKey.CompositeImplicitAutograd  # which says what is wrong
        return torch.ops.aten.scaled_dot_product_attention.default._op_dk(
            composite, *operands, mask, *args, **options
        )
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill(mask.logical_not(), -math.inf)
    return torch.ops.aten._scaled_dot_product_attention_math(*operands, mask, *args, **options)[0]


also_route("linear", "lstm.input", "scaled_dot_product_attention", keys=_IN_ANY_MODE)
stands_in_for("lstm.input", keys=_IN_ANY_MODE)(functools.partial(recurrent.compute, "lstm.input"))

if "linalg_svd" in releases.MPS_ALWAYS_FALLS_BACK:
    also_route("linalg_svd", keys=_IN_ANY_MODE)

    @stands_in_for("linalg_svd", keys=_IN_ANY_MODE)
    def _decompose_on_cpu(matrix: Tensor, *args: Any, **options: Any) -> tuple[Tensor, ...]:
        """Only this way in falls back. `svdvals` calls the operator behind it, which is missing."""
        operators.warn_of_fallback("aten::linalg_svd")
        return tuple(part.to(matrix.device) for part in torch.linalg.svd(matrix.cpu(), *args, **options))
