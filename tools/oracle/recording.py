"""Recording the outcomes of a plan's probes, on CUDA and on virtual GPUs."""

import contextlib
import gzip
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from plan import Plan

Record = dict[str, Any]
Table = dict[str, Record]  # by key. A subject that is complete has a record too, with its name as the key.

_HERE = Path(__file__).resolve().parent
_POLL_SECONDS = 0.1

stop = threading.Event()  # once it is set, each recording returns what it has


class NoProgress(Exception):
    """A worker could not start."""


@dataclass(frozen=True)
class Side:
    """What runs the probes."""

    name: str  # `cuda` or `virtual`
    launcher: list[str]
    environment: dict[str, str] = field(default_factory=dict)


def oracle(card: str) -> Side:
    launcher = [sys.executable, str(_HERE / "stub_gpus.py"), sys.executable]
    return Side("cuda", launcher, {"CUDASTUB_CAPABILITY": _capability_of(card)})


def _capability_of(card: str) -> str:
    side = virtual_gpus(1, card)
    query = ["--quiet", "--", "nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    answer = subprocess.run(
        [*side.launcher, *query], env=os.environ | side.environment, capture_output=True, text=True
    )
    if answer.returncode:
        raise NoProgress(answer.stderr)
    return answer.stdout.strip()


def real_card() -> Side:
    # Without this, a kernel's fault is raised by some later call.
    return Side("cuda", [sys.executable], {"CUDA_LAUNCH_BLOCKING": "1"})


def virtual_gpus(count: int, card: str) -> Side:
    """This checkout's samedevice, whether it is installed or not."""
    root = _HERE.parent.parent
    path = [
        str(root / "src"),
        *filter(None, [os.environ.get("PYTHONPATH")]),
        str(root / "build" / "packages"),
    ]
    launcher = [sys.executable, "-m", "samedevice", "run", "--gpus", str(count), "--card", card]
    return Side("virtual", launcher, {"PYTHONPATH": os.pathsep.join(path), "CUDA_VISIBLE_DEVICES": "0,1"})


def record(side: Side, plan: Plan, jobs: int = 1, deadline: float | None = None) -> Table:
    """Run the probes in `jobs` processes. At the deadline, by `time.monotonic`, return what there is."""
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(jobs) as pool:
        plan.save(Path(scratch, "plan.json"))
        shards = [pool.submit(_shard, side, Path(scratch), shard, jobs, deadline) for shard in range(jobs)]
        rows = [row for shard in shards for row in shard.result()]
    return {row["key"]: row for row in rows if row["key"] and row.get("outcome") != "started"}


def _shard(side: Side, scratch: Path, shard: int, shards: int, deadline: float | None) -> list[Record]:
    """A new worker resumes after the probe that killed the last."""
    journal, log = scratch / f"{shard}.jsonl", scratch / f"{shard}.log"
    journal.touch()
    arguments = [_HERE / "worker.py", side.name, scratch / "plan.json", journal, shard, shards]
    seen = 0
    while True:
        status = _run([*side.launcher, *map(str, arguments)], side.environment, log, deadline)
        rows = [json.loads(line) for line in journal.read_text().split("\n")[:-1]]
        if status is None or (rows and rows[-1].get("finished")):
            return rows
        if len(rows) == seen:
            raise NoProgress(f"the {side.name} worker ended with status {status}:\n{log.read_text()[-3000:]}")
        last, seen = rows[-1], len(rows)
        if last.get("outcome") == "started":
            print(
                f"the {side.name} worker ended with {status} at {last['key'] or last['op']}", file=sys.stderr
            )
            if last["key"] is None:
                print(log.read_text()[-1500:], file=sys.stderr)
            with journal.open("a") as file:
                file.write(json.dumps(_after_death(last, status)) + "\n")
            seen += 1


def _run(command: list[str], environment: dict[str, str], log: Path, deadline: float | None) -> int | None:
    """The command's exit status, or None if the deadline or `stop` came first."""
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            env=os.environ | environment,
            cwd=log.parent,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        while process.poll() is None and not stop.wait(_POLL_SECONDS):
            if deadline and time.monotonic() > deadline:
                break
        return process.poll()
    finally:
        with contextlib.suppress(ProcessLookupError):  # it has ended, and left no child behind
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _after_death(started: Record, status: int) -> Record:
    if started["key"] is None:  # died while choosing samples: give up the subject
        return {"key": started["op"]}
    if started["stub"] and status == 128 + signal.SIGSEGV:
        return {**started, "outcome": "undefined", "why": "host code follows a device pointer"}
    why = "timed out" if status == -signal.SIGALRM else f"crashed ({status})"
    return {**started, "outcome": "unknown", "why": why}


def load(path: Path) -> Table:
    return {row["key"]: row for row in map(json.loads, gzip.decompress(path.read_bytes()).splitlines())}


def save(table: Table, path: Path) -> None:
    lines = "".join(json.dumps(table[key]) + "\n" for key in sorted(table))
    path.write_bytes(gzip.compress(lines.encode(), mtime=0))
