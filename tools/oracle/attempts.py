"""Running one probe, and describing everything about its outcome but the values."""

import re
from typing import Any

import calls
import stub
import torch
from calls import Probe
from programs import StatementFailed

Record = dict[str, Any]

# Refusals that no tensor's value can cause.
_VALUE_FREE = re.compile(
    r"not implemented for|same device|\b(cpu|cuda:\d)\b|deterministic|training mode|view size", re.IGNORECASE
)
_STUB_FAILURE = re.compile(
    r"cudastub|CUDA error|CUBLAS_STATUS|CUDNN_STATUS|cuDNN error|cusolver error|cuFFT error|out of memory"
)
_LOG_PREFIX = re.compile(r"^(\[rank\d+\]:)?\[F\d+ .*?\] ")  # with the time of day
_RETRIES = 2


def attempt(probe: Probe) -> Record:
    """The probe's outcome: `ok`, `raises`, or under the stub also `unknown` or `undefined`."""
    if not stub.is_oracle():
        return _outcome(probe)
    for _ in range(_RETRIES + 1):  # a stale pointer may happen to match, but not again at other addresses
        record, seen = _outcome(probe), stub.telemetry()
        if record["outcome"] == "raises" or not seen.saw_foreign_memory:
            break
    return record | _doubts(probe, record, seen)


def _outcome(probe: Probe) -> Record:
    stub.reset()
    try:
        call = calls.place(probe.call, probe.default, probe.exceptions)
        stub.reset()  # placing has copied them
        inputs = calls.tensors(call)
        for tensor in inputs.values():
            stub.watch(tensor)
        outputs = calls.tensors([calls.invoke(probe.function, call)])
        for index in range(torch.cuda.device_count()):
            torch.cuda.synchronize(index)
    except StatementFailed as failed:
        return _raised(failed.error) | {"line": failed.line}
    except Exception as error:
        return _raised(error)
    return {"outcome": "ok"} | _described(list(inputs.values()), list(outputs.values()))


def _raised(error: Exception) -> Record:
    first_line = _LOG_PREFIX.sub("", str(error).strip().split("\n")[0])
    return {"outcome": "raises", "error": type(error).__name__, "message": first_line}


def _described(inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> Record:
    storages = [_storage(tensor) for tensor in (*inputs, *outputs)]
    return {
        "device": [str(tensor.device) for tensor in outputs],
        "dtype": [str(tensor.dtype).removeprefix("torch.") for tensor in outputs],
        "shape": [None if tensor.is_nested else list(tensor.shape) for tensor in outputs],
        "strides": [_strides(tensor) for tensor in outputs],
        # The first of the inputs, and then of the outputs, that has the same memory.
        "aliasing": [storage and storages.index(storage) for storage in storages[len(inputs) :]],
        "grad_fn": [tensor.grad_fn and tensor.grad_fn.name() for tensor in outputs],
    }


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested and tensor.numel() > 0


def _storage(tensor: torch.Tensor) -> int | None:
    return tensor.untyped_storage()._cdata if _is_dense(tensor) else None


def _strides(tensor: torch.Tensor) -> list[int] | None:
    """Those that decide where an element lies, and so whether `view` works."""
    if not _is_dense(tensor):
        return None
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def _doubts(probe: Probe, record: Record, seen: stub.Telemetry) -> Record:
    """What to change in a record because no kernel has run."""
    if record["outcome"] == "raises":
        if _STUB_FAILURE.search(record["message"]):
            return _unknown("a stubbed library failed")
        if seen.read_garbage and not _VALUE_FREE.search(record["message"]):
            return _unknown("raised after reading values that no kernel computed")
        return {}
    if seen.saw_foreign_memory:
        return {"outcome": "undefined", "why": "a kernel is given the memory of another device"}
    if seen.called_library and probe.unlisted_dtype:
        return _unknown("the real library may refuse this dtype")
    if not seen.read_garbage:
        return {}
    if probe.exceptions:
        expected = calls.tensors([calls.on_cpu(probe.function, probe.call)]).values()
        if record["shape"] != [list(tensor.shape) for tensor in expected]:
            return _unknown("garbage values changed the output shape, so checks may be skipped")
    return {"read_garbage": True}


def _unknown(why: str) -> Record:
    return {"outcome": "unknown", "why": why}
