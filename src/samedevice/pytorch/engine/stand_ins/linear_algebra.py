"""Options of `torch.linalg` that only cuSOLVER has."""

from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch.engine.operator_call import OperatorCall
from samedevice.pytorch.engine.stand_ins.invocation import Invocation
from samedevice.pytorch.engine.stand_ins.registry import stands_in_for, wraps


@wraps("_linalg_svd", when=lambda call: "driver" in call.options)
def _with_any_driver(call: Invocation) -> Any:
    return call.run(driver=None)


def _lacks_pivoting(call: OperatorCall) -> bool:
    return not call.options.get("pivot", True)


def _eliminated(matrices: Tensor) -> Tensor:
    """Gaussian elimination in the order of the rows: U on and above the diagonal, and L below it."""
    factors = matrices.mT.clone(memory_format=torch.contiguous_format).mT
    for step in range(min(factors.shape[-2:])):
        this, rest = slice(step, step + 1), slice(step + 1, None)
        pivot = factors[..., this, this]
        factors[..., rest, this] /= pivot.masked_fill(pivot == 0, 1)
        factors[..., rest, rest] -= factors[..., rest, this] * factors[..., this, rest]
    return factors


def _into(outputs: dict[str, Tensor], results: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    pairs = zip(outputs.values(), results, strict=False)
    return tuple(output.resize_(result.shape).copy_(result) for output, result in pairs) or results


@stands_in_for("linalg_lu_factor_ex", "linalg_lu_factor_ex.out", when=_lacks_pivoting)
def _factor(matrices: Tensor, *, pivot: bool, check_errors: bool = False, **outputs: Tensor) -> Any:
    factors = _eliminated(matrices)
    is_zero = factors.diagonal(dim1=-2, dim2=-1) == 0
    rows = torch.arange(1, is_zero.size(-1) + 1, dtype=torch.int, device="cpu").expand(is_zero.shape)
    first_zero = (rows * (is_zero & (is_zero.cumsum(-1) == 1))).sum(-1, dtype=torch.int)
    if check_errors:
        torch.ops.aten._linalg_check_errors(
            first_zero, "torch.linalg.lu_factor_ex", is_matrix=factors.dim() == 2
        )
    return _into(outputs, (factors, rows.contiguous(), first_zero))


@stands_in_for("linalg_lu", "linalg_lu.out", when=_lacks_pivoting)
def _decompose(matrices: Tensor, *, pivot: bool, **outputs: Tensor) -> Any:
    factors, rows, _ = _factor(matrices, pivot=pivot)
    return _into(outputs, tuple(torch.lu_unpack(factors, rows, unpack_pivots=False)))
