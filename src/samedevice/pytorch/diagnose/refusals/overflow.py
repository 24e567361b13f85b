"""The program has stopped at an infinity or a NaN, which began as an overflow of float16."""

import ast
import math
import sys
from collections.abc import Iterator
from typing import Any

from samedevice.model.codes import Code
from samedevice.model.findings import FormerDiagnosis, Remark
from samedevice.model.places import innermost_user
from samedevice.pytorch import incidents, messages
from samedevice.pytorch.diagnose import precision
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.precision import Narrowing
from samedevice.pytorch.diagnose.refusals.half_precision import FLOAT16_LIMIT
from samedevice.pytorch.diagnose.refusals.record import Recovery, Refusal, no_strays
from samedevice.pytorch.incidents import Overflow
from samedevice.pytorch.tracking import core, operands, origins
from samedevice.runtime.objects import evaluate, is_a

# What a check can ask of a tensor without looking at its values.
_TRAITS = ("shape", "size", "ndim", "dim", "numel", "dtype", "device", "is_cuda", "requires_grad", "grad_fn")


def _overflow_behind(failure: Failure) -> Overflow | None:
    """The overflow whose infinity the failing check was looking at."""
    if not incidents.overflows.any_seen:
        return None
    is_check = is_a(failure.error, AssertionError) or failure.is_raised_by_user
    # A test runner prints the tensors of any check that fails, with whatever infinities they hold.
    only_prints_them = is_check and messages.prints_tensor(failure.message)
    is_named = messages.speaks_of_non_finite(failure.message) and not only_prints_them
    if not (is_check or is_named or incidents.behind(failure.error)):
        return None
    values = list(_checked_values(failure))
    given = [*operands.within(*values), *(failure.operands if is_named or failure.call else ())]
    tensors = [operand.value for operand in given if core.holds_non_finite(operand.value)]
    if tensors:
        return next(filter(None, map(incidents.overflow_in, tensors)), None)
    return incidents.overflows.latest_on_cpu if is_named or any(map(_is_non_finite, values)) else None


def _checked_values(failure: Failure) -> Iterator[Any]:
    """The values that the failing statement names, and for a `raise` the `if` around it."""
    site, frame = failure.site, failure.user_frame
    if not (site and frame):
        return
    guard = site.enclosing(ast.If) if isinstance(site.statement, ast.Raise) else None
    checked = site.statement.test if isinstance(site.statement, ast.Assert) else site.statement
    pending: list[ast.AST] = [checked, *([guard.node.test] if guard else [])]
    for node in pending:  # which grows as it is read
        if not (isinstance(node, ast.Attribute) and node.attr in _TRAITS):
            yield evaluate(node, frame.live)
            pending += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.stmt)]


def _is_non_finite(value: Any) -> bool:
    """For a number or an array, which have left PyTorch and bear no mark."""
    numpy = sys.modules.get("numpy")
    if numpy and is_a(value, (numpy.ndarray, numpy.floating)):
        return value.dtype.kind == "f" and not numpy.isfinite(value).all()
    return type(value) is float and not math.isfinite(value)


def _narrowing(failure: Failure) -> Narrowing | None:
    overflow = _overflow_behind(failure)
    return precision.of_step(origins.Step(overflow.narrowed_at), failure) if overflow else None


def _where_it_overflowed(evidence: Evidence) -> Cause:
    overflow = _overflow_behind(evidence.failure)
    assert overflow
    position = innermost_user(origins.positions_of(overflow.stack))
    text = f"`{overflow.function.strip('_')}` overflowed here: in float32 its result is finite"
    cause = Cause(Code.HALF_OVERFLOW, position.place if position else None, text)
    if incidents.behind(evidence.failure.error):
        cause.formerly = FormerDiagnosis(Code.DEVICE_ASSERT, evidence.failing_place)
    return cause


def _remarks(failure: Failure) -> list[Remark]:
    narrowing = _narrowing(failure)
    return narrowing.remarks() if narrowing else []


HALF_OVERFLOW = Refusal(
    code=Code.HALF_OVERFLOW,
    is_confirmed=lambda failure: _narrowing(failure) is not None,
    find_strays=no_strays,
    find_cause=_where_it_overflowed,
    headline=lambda _evidence: (
        f"a value is not finite, since float16 cannot hold more than {FLOAT16_LIMIT:,.0f}"
    ),
    remarks=_remarks,
    recovery=Recovery.NONE,
)
