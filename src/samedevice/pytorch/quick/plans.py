"""The functions that the core calls: what a call's results would look like, and whether it would fail.

Each gets the operator's name, and all of its arguments in order.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from samedevice.pytorch.cuda import device_asserts
from samedevice.pytorch.engine.operator_call import family_of
from samedevice.pytorch.quick import core, miniatures, shapes
from samedevice.pytorch.quick.cpu_call import CpuCall
from samedevice.runtime import debug


class Output(NamedTuple):
    """One tensor among a call's results."""

    argument: int  # the position of the argument that it is, or -1 for a new tensor
    sizes: Sequence[int]
    strides: Sequence[int]
    dtype_number: int


class Plan(NamedTuple):
    """How to give a call its results without computing them."""

    # For each thing that it returns, its tensors. None if the CPU's kernel has to run, perhaps to refuse it.
    returns: list[list[Output | None]] | None
    is_lasting: bool  # it holds for every call whose arguments have these shapes
    largest: int = 0  # the number of elements of its largest floating-point result
    is_exact: bool = False  # all that it returns or writes to holds integers or truth values


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """A context in which the program's modes, and its random state, take no part in our calls."""
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch._C._DisableAutocast(),
        torch._C._DisableFuncTorch(),
        torch.no_grad(),
    ):
        yield


def plan(operator: str, values: list[Any]) -> Plan:
    call = CpuCall.of(operator, values)
    is_lasting = not shapes.depend_on_values(call)
    with _undisturbed():
        try:
            if miniatures.refuses_dtypes(call):
                return Plan(None, is_lasting)
            results = shapes.results_of(call)
        except Exception as error:
            debug.say("quick", f"{operator} is computed, since its shapes are not known: {error!r}")
            return Plan(None, is_lasting)
        if not all(_is_dense(result) for result in tree_leaves(results)):
            return Plan(None, is_lasting)
        return _plan_giving(call, results, is_lasting)


def _is_dense(result: object) -> bool:
    return result is None or (isinstance(result, Tensor) and result.layout == torch.strided)


def _plan_giving(call: CpuCall, results: Sequence[Any], is_lasting: bool) -> Plan:
    returns = [
        [_output(tensor, argument) for tensor in (result if isinstance(result, list | tuple) else [result])]
        for result, argument in zip(results, call.returned_arguments(), strict=True)
    ]
    tensors = [tensor for tensor in (*tree_leaves(results), *call.written()) if tensor is not None]
    sizes = [tensor.numel() for tensor in tensors if tensor.is_floating_point() or tensor.is_complex()]
    return Plan(returns, is_lasting, max(sizes, default=0), is_exact=not sizes)


def _output(tensor: Tensor | None, argument: int) -> Output | None:
    if tensor is None:
        return None
    return Output(argument, tensor.shape, tensor.stride(), dtype_number(tensor.dtype))


@functools.cache
def dtype_number(dtype: torch.dtype) -> int:
    example = torch.empty(0, dtype=dtype, device="meta")
    return core.dtype_number(example._cdata)


def has_bad_index(operator: str, values: list[Any]) -> bool:
    """Whether real values are out of range. The CPU's kernel then runs, and fails as in a full run."""
    call = CpuCall.of(operator, values)
    with _undisturbed():
        try:
            bounds = device_asserts.bounds_of(family_of(operator), call.named)
        except IndexError:  # a dimension that is not there, which the kernel has its own words for
            return True
        return any(_is_real(bound.values, call) and bound.outside().numel() for bound in bounds)


def _is_real(values: Tensor, call: CpuCall) -> bool:
    """Whether `values` are real. They are one of the call's arguments, or else selected from its indices."""
    tensors = call.tensors()
    sources = [each for each in tensors if each is values] or [
        each for each in tensors if each.dtype == values.dtype
    ]
    return all(core.is_real(source._cdata) for source in sources)


def is_due_to_placeholders(operator: str, values: list[Any], message: str) -> bool:
    """Whether a kernel that was given made-up values failed only because of them."""
    family = family_of(operator)
    if family.lstrip("_").startswith(("linalg", "cholesky")) and "matrix" in message:
        return True
    if not device_asserts.is_about_values(family, message):
        return False
    return not (device_asserts.has_bounds(family) and has_bad_index(operator, values))
