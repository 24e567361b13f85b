"""Runs probes until it is done or dies: `worker.py JOURNAL REGEX`. Uses only the public CUDA interface."""

import ctypes
import json
import os
import re
import signal
import sys
import warnings
from typing import Any

import calls
import operator_probes
import program_probes
import torch
from calls import Probe

TIMEOUT = 120  # seconds for one probe, or for choosing one subject's samples
# Refusals that no tensor value can cause.
VALUE_FREE = re.compile(
    r"not implemented for|same device|\b(cpu|cuda:\d)\b|deterministic|training mode", re.IGNORECASE
)
STUB_FAILURE = re.compile(
    r"cudastub|CUDA error|CUBLAS_STATUS|CUDNN_STATUS|cuDNN error|cusolver error|cuFFT error|out of memory"
)
GPU_FAULT = re.compile("illegal memory access|launch failure")

Record = dict[str, Any]
process = ctypes.CDLL(None)
stub = process if hasattr(process, "cudastub_watch") else None


def attempt(probe: Probe, retries: int = 2) -> Record:
    expected = calls.on_cpu(probe.function, probe.call) if stub else None
    call = calls.place(probe.call, probe.default, probe.exceptions)
    dense = {
        path: t.untyped_storage() for path, t in calls.tensors(call).items() if t.layout == torch.strided
    }
    if stub:
        stub.cudastub_reset()
        for storage in list(dense.values())[: calls.MAX_TENSORS * 2 - 1]:
            stub.cudastub_watch(ctypes.c_size_t(storage.data_ptr()), ctypes.c_size_t(storage.nbytes()))
    try:
        outputs = list(calls.tensors([calls.invoke(probe.function, call)]).values())
        for index in range(2):
            torch.cuda.synchronize(index)
        result: Record = {
            "outcome": "ok",
            "devices": [str(t.device) for t in outputs],
            "dtypes": [str(t.dtype) for t in outputs],
        }
    except Exception as error:
        result = {
            "outcome": "raises",
            "error": type(error).__name__,
            "message": str(error).strip().split("\n")[0],
        }
    if not stub:
        return result

    garbage, foreign, copied, library = (
        ctypes.c_int.in_dll(stub, f"cudastub_{name}").value
        for name in ("garbage", "foreign", "copied", "library")
    )
    foreign &= ~copied  # the kernel got a copy; the pointer is a leftover in an unused field
    if result["outcome"] == "raises":
        if STUB_FAILURE.search(result["message"]):
            result.update(outcome="unknown", why="a stubbed library failed")
        elif garbage and not VALUE_FREE.search(result["message"]):
            result.update(outcome="unknown", why="raised after reading values that no kernel computed")
    elif foreign and retries:  # may be a stale pointer that happens to match: retry at other addresses
        return attempt(probe, retries - 1)
    elif foreign:
        result.update(outcome="undefined", why="a kernel is given the memory of another device")
    elif library and (probe.unlisted_dtype or probe.name.startswith("half:")):
        result.update(outcome="unknown", why="the real library may refuse this dtype")
    elif (
        garbage
        and probe.exceptions
        and [t.shape for t in outputs] != [t.shape for t in calls.tensors([expected]).values()]
    ):
        result.update(
            outcome="unknown", why="garbage values changed the output shape, so checks may be skipped"
        )
    return result


def work(journal: str, pattern: str) -> None:
    warnings.simplefilter("ignore")
    if torch.cuda.device_count() < 2:
        sys.exit("the probes need two GPUs")
    torch.set_num_threads(1)
    with open(journal, "r+", buffering=1) as log:
        done = {json.loads(line)["key"] for line in log.readlines()}

        def write(record: Record) -> None:
            log.write(json.dumps(record) + "\n")
            signal.alarm(TIMEOUT)  # its default action ends a worker that hangs

        for subject, make_probes in sorted((operator_probes.subjects() | program_probes.subjects()).items()):
            if subject in done or not re.search(pattern, subject):
                continue
            write({"key": None, "op": subject, "outcome": "started"})
            for probe in list(make_probes()):
                key = probe.key(subject)
                if key in done:
                    continue
                done.add(key)
                record = {"key": key, "op": subject, "probe": probe.name, "call": probe.text[:300]}
                write({**record, "outcome": "started", "stub": bool(stub)})
                record.update(attempt(probe))
                if not stub and GPU_FAULT.search(record.get("message", "")):
                    write({**record, "outcome": "undefined", "why": "the GPU faulted"})
                    os._exit(1)  # the CUDA context is lost
                write(record)
            write({"key": subject})
    signal.alarm(0)


if __name__ == "__main__":
    work(*sys.argv[1:])
