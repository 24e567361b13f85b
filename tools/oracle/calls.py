"""Calls with tensors at any depth, and the ways to place them."""

import hashlib
import itertools
import random
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

CPU, GPU0, GPU1 = "cpu", "cuda:0", "cuda:1"
MAX_TENSORS, CANDIDATES = 16, 120

Call = dict[str, Any]  # {"input": ..., "args": [...], "kwargs": {...}}
Function = Callable[..., Any]


@dataclass
class Probe:
    name: str
    function: Function
    call: Call
    default: str = GPU0
    exceptions: dict[str, str] = field(default_factory=dict)  # devices by the tensor's path
    unlisted_dtype: bool = False  # PyTorch's own tests do not expect CUDA to have it
    sample: Call | None = None  # what names the probe, if not `call`
    program: list[str] | None = None  # its lines, if it is one that can be shrunk and replayed
    listed: str | None = None  # the outcome that PyTorch's own tests demand of a GPU

    @property
    def text(self) -> str:
        return describe(self.sample or self.call)

    def key(self, subject: str) -> str:
        return f"{subject}|{hashlib.sha1(self.text.encode()).hexdigest()[:8]}|{self.name}"


def walk(value: Any, change: Callable[[str, torch.Tensor], Any], path: str = "") -> Any:
    """Copy `value`, with each tensor t replaced by change(path, t)."""
    if isinstance(value, torch.Tensor):
        return change(path[1:], value)
    if isinstance(value, dict):
        return {key: walk(item, change, f"{path}.{key}") for key, item in value.items()}
    if isinstance(value, list | tuple) and not isinstance(value, torch.Size):
        items = [walk(item, change, f"{path}.{i}") for i, item in enumerate(value)]
        return items if isinstance(value, list) else tuple(items)
    return value


def tensors(value: Any) -> dict[str, torch.Tensor]:
    found: dict[str, torch.Tensor] = {}
    walk(value, found.setdefault)
    return found


def make_call(first: Any, *args: Any, **kwargs: Any) -> Call:
    return {"input": first, "args": args, "kwargs": kwargs}


def describe(call: Call) -> str:
    """The call without tensor values: the same text on every machine and wheel."""
    shapes = walk(call, lambda _, t: f"{str(t.dtype)[6:]}{list(t.shape)}")
    parts = [repr(value) for value in (shapes["input"], *shapes["args"])]
    parts += [f"{name}={value!r}" for name, value in shapes["kwargs"].items()]
    return re.sub(r"'| at 0x\w+", "", ", ".join(parts))


def place(call: Call, default: str, exceptions: dict[str, str]) -> Call:
    """A fresh copy of the call with its tensors on `default`, but for `exceptions`."""
    call = walk(call, lambda path, t: t.detach().resolve_conj().to(exceptions.get(path, default), copy=True))
    if "device" in call["kwargs"]:
        call["kwargs"]["device"] = default
    return call


def invoke(function: Function, call: Call) -> Any:
    return function(call["input"], *call["args"], **call["kwargs"])


def on_cpu(function: Function, call: Call) -> Any:
    """The result of the call on the CPU, or None if the CPU refuses it."""
    try:
        result = invoke(function, place(call, CPU, {}))
    except Exception:
        return None
    return result if result is not None else ()


def name_of(op: Any) -> str:
    return f"{op.name}.{op.variant_test_name}" if op.variant_test_name else op.name


def samples(op: Any, dtype: torch.dtype, **options: Any) -> list[Call]:
    """The calls that PyTorch's own tests make of `op`."""
    return all_samples(op, dtype, **options)[0]


def all_samples(op: Any, dtype: torch.dtype, **options: Any) -> tuple[list[Call], bool]:
    """Those calls, and whether none had to be left out."""
    random.seed(0)
    torch.manual_seed(0)
    calls = []
    try:
        for sample in itertools.islice(op.sample_inputs(CPU, dtype, **options), CANDIDATES):
            calls.append({"input": sample.input, "args": sample.args, "kwargs": sample.kwargs})
    except Exception:
        return calls, False  # the generator cannot make (more) samples of this dtype
    return calls, len(calls) < CANDIDATES


def choose(calls: Iterable[Call], limit: int, function: Function | None) -> list[Call]:
    """A few calls that the CPU's `function` accepts, each with a kind of argument that the others lack."""

    def traits(call: Call) -> set[object]:
        found = tensors(call)
        kinds = {(path, min(t.dim(), 3), t.dtype, t.layout) for path, t in found.items()}
        return {*kinds, tuple(found), *((k, v) for k, v in call["kwargs"].items() if isinstance(v, str))}

    def plainness(call: Call) -> tuple[bool, int, int]:
        """Empty and one-element tensors take shortcuts, and dimensions of one element hide a layout."""
        found = [t for t in tensors(call).values() if not t.is_nested]
        long_dimensions = sum(size > 1 for t in found for size in t.shape)
        return all(t.numel() for t in found), sum(t.numel() > 1 for t in found), long_dimensions

    chosen: list[Call] = []
    seen: set[object] = set()
    for call in sorted(calls, key=plainness, reverse=True):
        if len(chosen) == limit or (chosen and not plainness(call)[0]):
            break
        novel = traits(call) - seen and len(tensors(call)) <= MAX_TENSORS
        if novel and (function is None or on_cpu(function, call) is not None):
            chosen.append(call)
            seen |= traits(call)
    return chosen


def with_scalars(function: Function, calls: Iterable[Call]) -> Iterator[Call]:
    """The calls, and for each argument a variant in which it alone is 0-dim, if the CPU accepts one."""
    done = set()
    for call in calls:
        yield call
        for path, tensor in tensors(call).items():
            if path not in done and tensor.dim() and tensor.numel() and tensor.layout == torch.strided:
                variant = with_one_changed(call, path, lambda t: t.flatten()[0])
                if on_cpu(function, variant) is not None:
                    done.add(path)
                    yield variant


def with_one_changed(call: Call, path: str, change: Callable[[torch.Tensor], torch.Tensor]) -> Call:
    return walk(call, lambda each, tensor: change(tensor) if each == path else tensor)


def with_dtype(call: Call, old: torch.dtype, new: torch.dtype) -> Call:
    return walk(call, lambda _, t: t.to(new) if t.dtype == old and t.layout == torch.strided else t)


def placements(prefix: str, function: Function, call: Call) -> Iterator[Probe]:
    """Every tensor on one GPU, then each tensor apart from the rest."""
    paths = list(tensors(call))
    yield Probe(f"{prefix}all", function, call)
    for path in paths:
        if len(paths) > 1:
            yield Probe(f"{prefix}cpu:{path}", function, call, GPU0, {path: CPU})
        yield Probe(f"{prefix}cuda1:{path}", function, call, GPU0, {path: GPU1})
        if len(paths) > 2:  # with two tensors this is "cpu:" of the other
            yield Probe(f"{prefix}only:{path}", function, call, CPU, {path: GPU0})
