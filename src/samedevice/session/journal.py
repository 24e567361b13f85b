"""How a process hands what it finds to the run that it belongs to.

A run has a private folder. Each process appends JSON lines to a file of its own there, one write for
each, and counts in a shared mapping, so nothing is lost when a process is killed.
"""

import ctypes
import json
import mmap
import os
from pathlib import Path
from typing import Any

from samedevice.errors import CannotSimulate
from samedevice.findings import codec
from samedevice.findings.model import Finding, Limit, Note
from samedevice.session import frames

FOLDER_VARIABLE = "SAMEDEVICE_SESSION"
COUNTER_BYTES = 8

_folder: Path | None = None
_counters: list[ctypes.c_uint64] = []
_repeats: dict[tuple[object, ...], ctypes.c_uint64] = {}
_written_once: set[str] = set()


def attach(folder: Path) -> None:
    global _folder
    _folder = folder


def folder() -> Path | None:
    """The folder of the run that this process belongs to, if it belongs to one."""
    return _folder


def current_test() -> str | None:
    name = os.environ.get("PYTEST_CURRENT_TEST")
    return name.rsplit(" (", 1)[0] if name else None


def _write(kind: str, data: object, *, once: bool = False, **extra: object) -> None:
    line = json.dumps({"kind": kind, "data": data, **extra}) + "\n"
    if _folder is None or line in _written_once:
        return
    if once:
        _written_once.add(line)
    try:
        with open(_folder / f"{os.getpid()}.jsonl", "ab", buffering=0) as file:
            file.write(line.encode())
    except FileNotFoundError:
        pass  # this process has outlived its run


def _counter(name: str) -> ctypes.c_uint64:
    counter = ctypes.c_uint64()
    if _folder is not None and _folder.exists():
        with open(_folder / name, "x+b") as file:
            file.truncate(COUNTER_BYTES)
            counter = ctypes.c_uint64.from_buffer(mmap.mmap(file.fileno(), COUNTER_BYTES))
    _counters.append(counter)  # native code keeps its address
    return counter


def device_op_counter() -> ctypes.c_uint64:
    """A new counter for an engine to increment. The report's `device_ops` is the sum of them all."""
    return _counter(f"{os.urandom(8).hex()}.ops")


def record_finding(finding: Finding, *, only_if_failed: bool = False) -> ctypes.c_uint64:
    """Record a finding, and return the count of its occurrences, which the caller may add to.

    `only_if_failed` drops it if the program turns out to end with status 0.
    """
    test, rank = current_test(), os.environ.get("RANK", "")
    key = (finding.identity, test, only_if_failed)
    if key not in _repeats:
        finding.tests = finding.tests or ([test] if test else [])
        finding.ranks = finding.ranks or ([int(rank)] if rank.isdecimal() else [])
        name = f"{os.urandom(8).hex()}.count"
        _repeats[key] = _counter(name)
        _write("finding", codec.encode(finding), counter=name, only_if_failed=only_if_failed)
    _repeats[key].value += finding.count
    return _repeats[key]


def record_note(note: Note) -> None:
    _write("note", codec.encode(note), once=True)


def record_section(name: str, data: Any) -> None:
    """Add this process's part of an optional section of the report."""
    _write("section", data, name=name)


def record_limit(limit: Limit) -> None:
    limit.test = limit.test or current_test()
    _write("limit", codec.encode(limit), once=True)


def record_setup_error(message: str) -> None:
    _write("setup-error", message)


def cannot_simulate(needed: str) -> CannotSimulate:
    """The exception to raise for a limit of ours. It is recorded now, since the program may catch it."""
    record_limit(Limit(needed, frames.current_user_place()))
    return CannotSimulate(f"samedevice cannot simulate {needed}")
