"""Runs probes until it is done or dies: `worker.py SIDE PLAN JOURNAL SHARD SHARDS`.

SIDE is `cuda` or `virtual`. The probes use only the public CUDA interface, and so run the same on both.
"""

import itertools
import json
import os
import re
import signal
import sys
import warnings
from pathlib import Path

import attempts
import stub
import subjects
import torch
from attempts import Record
from calls import GPU1, Probe
from plan import Plan

_TIMEOUT = 60  # seconds for one probe, or for choosing one subject's samples
_GPU_FAULT = re.compile("illegal memory access|launch failure|misaligned address|device-side assert")


class Journal:
    """A file of records, from which the next worker learns where the last one stopped."""

    def __init__(self, path: Path) -> None:
        self.done = {json.loads(line)["key"] for line in path.read_text().splitlines()}
        self._file = path.open("a", buffering=1)

    def write(self, record: Record) -> None:
        self._file.write(json.dumps(record) + "\n")
        signal.alarm(_TIMEOUT)  # its default action ends a worker that hangs


def run(probe: Probe, subject: str, journal: Journal, is_real: bool) -> None:
    key = probe.key(subject)
    if key in journal.done:
        return
    journal.done.add(key)
    record: Record = {"key": key, "op": subject, "probe": probe.name, "call": probe.text[:300]}
    if probe.program:
        record["program"] = probe.program
    if probe.listed:
        record["listed"] = probe.listed
    journal.write({**record, "outcome": "started", "stub": stub.is_oracle()})
    record |= attempts.attempt(probe)
    if is_real and (fault := _GPU_FAULT.search(record.get("message", ""))):
        is_assert = "assert" in fault[0]
        journal.write(record if is_assert else record | {"outcome": "undefined", "why": "the GPU faulted"})
        os._exit(1)  # the CUDA context is lost
    journal.write(record)


def work(side: str, plan: Plan, journal: Journal, shard: int, shards: int) -> None:
    warnings.simplefilter("ignore")
    if torch.cuda.device_count() < plan.gpus:
        sys.exit(f"the probes need {plan.gpus} GPUs, and torch sees {torch.cuda.device_count()}")
    is_real = side == "cuda" and not stub.connect()
    if side == "virtual":  # the stub launches a kernel whichever cards it was built for
        from samedevice.pytorch import architectures

        architectures.overlook()
    elif not is_real:  # so it also has a cuDNN for any card, but torch would check that on first use
        vars(torch.backends.cudnn.m)["__cudnn_version"] = torch._C._cudnn.getVersionInt()
    torch.set_num_threads(1)
    this_process = None
    for subject, make_probes in itertools.islice(subjects.chosen(plan), shard, None, shards):
        if subject in journal.done or (side == "cuda" and subject.startswith("listed/")):
            continue
        if this_process not in (None, subjects.process_for(subject)):
            return
        this_process = subjects.process_for(subject)
        journal.write({"key": None, "op": subject, "outcome": "started"})
        for probe in list(make_probes()):
            if plan.gpus > 1 or GPU1 not in (probe.default, *probe.exceptions.values()):
                run(probe, subject, journal, is_real)
        journal.write({"key": subject})
    journal.write({"key": "", "finished": True})


if __name__ == "__main__":
    _side, _plan, _journal, _shard, _shards = sys.argv[1:]
    work(_side, Plan.load(Path(_plan)), Journal(Path(_journal)), int(_shard), int(_shards))
    os._exit(0)  # a process group may hang as it ends
