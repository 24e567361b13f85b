"""Probes whose answer is listed with PyTorch's samples, and confirmed on real GPUs by PyTorch's own CI.

They need no oracle, and see what it cannot: the dtypes that cuBLAS, cuDNN and cuSOLVER refuse.
"""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import calls
import modes
import torch
from calls import GPU0, Call, Function, Probe
from torch.testing._internal.common_methods_invocations import op_db

_DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex32 complex64 complex128"


def _is_tested(op: Any, test: str) -> bool:
    """False if PyTorch skips the test of that name on CUDA, or expects it to fail."""
    for mark in op.decorators:
        if getattr(mark, "__name__", "") == "onlyCPU":
            return False
        is_for_test = getattr(mark, "test_name", "") in (None, test) and mark.cls_name in (None, "TestCommon")
        if is_for_test and mark.device_type in (None, "cuda") and mark.active_if:
            marks = " ".join(getattr(each, "__qualname__", type(each).__name__) for each in mark.decorators)
            if re.search("skip|expectedFailure", marks):
                return False
    return True


def _run_samples(function: Function, samples: list[Call], is_listed: bool, _: None) -> None:
    """PyTorch's test wants one sample to pass for a dtype that is listed, and one to fail for any other."""
    last_error = None
    for sample in samples:
        try:
            calls.invoke(function, calls.place(sample, GPU0, {}))
        except Exception as error:
            last_error = error
        else:
            if is_listed:
                return
    if last_error:
        raise last_error


def dtypes(op: Any) -> Iterator[Probe]:
    for name in _DTYPES.split() if _is_tested(op, "test_dtypes") else ():
        dtype = getattr(torch, name)
        directions = [("forward", op.op, op.supported_dtypes("cuda"))]
        if op.supports_autograd and dtype.is_floating_point and dtype in op.supported_dtypes("cuda"):
            backward = modes.differentiated(op.op, first_only=True)
            directions.append(("backward", backward, op.supported_backward_dtypes("cuda")))
        samples, is_whole = calls.all_samples(op, dtype)
        for direction, function, listed in directions:
            # PyTorch's test passes over complex32, and may count autograd's refusal of a complex result.
            is_known = dtype in listed or (is_whole and not dtype.is_complex)
            if samples and is_known:
                run = functools.partial(_run_samples, function, samples, dtype in listed)
                outcome = "ok" if dtype in listed else "raises"
                yield Probe(f"{direction}:{name}", run, calls.make_call(None), listed=outcome)


def _raises_as_listed(op: Any, wrong: Any, _: None) -> None:
    sample = wrong.sample_input
    try:
        result = op(sample.input, *sample.args, **sample.kwargs)
    except wrong.error_type as error:
        if not re.search(wrong.error_regex, str(error)):
            raise
    else:
        if result is not NotImplemented:
            raise AssertionError(f"did not raise {wrong.error_regex!r}")


def errors(op: Any) -> Iterator[Probe]:
    if op.error_inputs_func and _is_tested(op, "test_errors"):
        for number, wrong in enumerate(op.error_inputs(GPU0)):
            run = functools.partial(_raises_as_listed, op, wrong)
            yield Probe(f"error:{number}", run, calls.make_call(None), listed="ok")


def _both(op: Any) -> Iterator[Probe]:
    yield from dtypes(op)
    yield from errors(op)


def subjects() -> dict[str, Callable[[], Iterator[Probe]]]:
    return {f"listed/{calls.name_of(op)}": functools.partial(_both, op) for op in op_db}
