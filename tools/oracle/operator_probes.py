"""Probes made from the samples that PyTorch's own tests have for each operator."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import calls
import modes
import torch
from calls import CPU, GPU0, GPU1, Call, Probe
from torch.testing._internal import common_methods_invocations as database

DTYPES = ("bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64", "complex64")
SAMPLES, DTYPE_SAMPLES, MODE_SAMPLES = 6, 2, 3


def _chosen(op: Any, dtype: torch.dtype, limit: int) -> list[Call]:
    return calls.choose(calls.samples(op, dtype), limit, op.op)


def forward(op: Any) -> Iterator[Probe]:
    dtypes = (torch.float32, torch.int64, torch.complex64, torch.float64, torch.bool)
    chosen = next(filter(None, (_chosen(op, dtype, SAMPLES) for dtype in dtypes if dtype in op.dtypes)), [])
    for call in calls.with_scalars(op.op, chosen):
        for prefix, function in ("", op.op), ("inplace/", op.inplace_variant):
            if function and calls.on_cpu(function, call) is not None:
                yield from calls.placements(prefix, function, call)
        if op.supports_out:
            yield from _with_out(op, call)
    for name in DTYPES:
        dtype = getattr(torch, name)
        for call in _chosen(op, dtype, DTYPE_SAMPLES):
            yield Probe(f"dtype:{name}", op.op, call, unlisted_dtype=dtype not in op.supported_dtypes("cuda"))


def _with_out(op: Any, call: Call) -> Iterator[Probe]:
    out = calls.walk(calls.on_cpu(op.op, call), lambda _, tensor: tensor.clone())
    full = {**call, "kwargs": {**call["kwargs"], "out": out}}
    paths = [path for path in calls.tensors(full) if path.startswith("kwargs.out")]
    if paths and calls.on_cpu(op.op, full) is not None:
        cases = ("all", GPU0, GPU0), ("cpu", GPU0, CPU), ("cuda1", GPU0, GPU1), ("only", CPU, GPU0)
        for name, default, device in cases:
            yield Probe(f"out/{name}", op.op, full, default, dict.fromkeys(paths, device), sample=call)


def in_modes(op: Any) -> Iterator[Probe]:
    for call in _chosen(op, torch.float32, MODE_SAMPLES):
        yield from modes.crossed("", op.op, call)


def rare_dtypes(op: Any) -> Iterator[Probe]:
    """Dtypes of which PyTorch makes no samples: those met on GPUs alone, and those that the CPU refuses."""
    for usual, rare in (torch.complex64, torch.complex32), (torch.float32, torch.float8_e4m3fn):
        for call in _chosen(op, usual, 1):
            converted = calls.with_dtype(call, usual, rare)
            if calls.describe(converted) != calls.describe(call):
                yield Probe(
                    str(rare), op.op, converted, unlisted_dtype=rare not in op.supported_dtypes("cuda")
                )
    for call in _chosen(op, torch.float32, DTYPE_SAMPLES):
        for name in ("bool", "uint8", "int64", "complex64"):
            converted = calls.with_dtype(call, torch.float32, getattr(torch, name))
            if calls.on_cpu(op.op, converted) is None:
                yield Probe(f"not-on-cpu:{name}", op.op, converted, unlisted_dtype=True)


def training(op: Any) -> Iterator[Probe]:
    """Backward with tensors placed apart, mixed precision, and dtypes that only CUDA has."""
    chosen, backward = _chosen(op, torch.float32, DTYPE_SAMPLES), modes.differentiated(op.op)
    for call in calls.with_scalars(op.op, chosen):
        found = calls.tensors(call)
        if op.supports_autograd and calls.on_cpu(backward, call) is not None:
            yield Probe("backward/all", backward, call)
            yield Probe("backward/cuda1", backward, call, GPU1)
            for path in (path for path, tensor in found.items() if not tensor.dim() and len(found) > 1):
                yield Probe(f"backward/cpu:{path}", backward, call, GPU0, {path: CPU})
    for call in chosen:
        floats = [path for path, tensor in calls.tensors(call).items() if tensor.dtype == torch.float32]
        for path in floats if len(floats) > 1 else ():
            mixed = calls.with_one_changed(call, path, torch.Tensor.half)
            yield Probe(f"half:{path}", op.op, mixed, unlisted_dtype=True)
    for name in DTYPES:
        dtype = getattr(torch, name)
        if dtype in op.supported_dtypes("cuda") - op.supported_dtypes("cpu"):
            for call in calls.choose(calls.samples(op, dtype), 1, None):
                yield Probe(f"cuda-only:{name}", op.op, call)
        if dtype in (torch.half, torch.bfloat16) and dtype in op.supported_backward_dtypes("cuda"):
            for call in calls.choose(calls.samples(op, dtype), 1, None):
                yield Probe(f"backward/{name}", backward, call)


def foreach(op: Any) -> Iterator[Probe]:
    found = calls.samples(op, torch.float32, num_input_tensors=[2])
    for call in found:
        call["kwargs"] = {name: value for name, value in call["kwargs"].items() if name != "disable_fastpath"}
    for prefix, function in ("", op.method_variant), ("inplace/", op.inplace_variant):
        for call in calls.choose(found, 4, function) if function else ():
            yield from calls.placements(prefix, function, call)


def subjects() -> dict[str, Callable[[], Iterator[Probe]]]:
    foreach_ops = [
        op
        for name, ops in vars(database).items()
        if name.startswith("foreach_") and name.endswith("_db")
        for op in ops
    ]
    return {
        **{calls.name_of(op): functools.partial(forward, op) for op in database.op_db},
        **{f"training/{calls.name_of(op)}": functools.partial(training, op) for op in database.op_db},
        **{f"modes/{calls.name_of(op)}": functools.partial(in_modes, op) for op in database.op_db},
        **{f"rare-dtypes/{calls.name_of(op)}": functools.partial(rare_dtypes, op) for op in database.op_db},
        **{f"foreach/{op.name}": functools.partial(foreach, op) for op in foreach_ops},
    }
