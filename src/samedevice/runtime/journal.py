"""How a process hands what it finds to the run that it belongs to.

A run has a private folder. Its processes append JSON lines to one file there, with one write for each,
and count in shared mappings, so nothing is lost when a process is killed.
"""

import ctypes
import json
import mmap
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from samedevice.errors import CannotSimulate
from samedevice.model import codec
from samedevice.model.findings import Finding, Limit, Note
from samedevice.runtime import stacks

FILE_NAME = "journal.jsonl"
TEST_VARIABLE = "SAMEDEVICE_TEST"  # in the environment, so that a test's children inherit it

_COUNTERS_PER_FILE = 4096  # a mapping holds a file descriptor, and a suite may have thousands of findings

rank: int | None = None  # set by an engine once this process has joined a group
epoch = 0  # changes whenever `record_finding` would record an old finding anew

_folder: Path | None = None
_test = os.environ.get(TEST_VARIABLE) or None  # a copy, since tests clear the environment
_mappings: list[object] = []  # never freed: native code keeps their addresses
_spare_counters: Iterator[tuple[str, int, ctypes.c_uint64]] = iter(())
_repeats: dict[tuple[object, ...], ctypes.c_uint64] = {}
_written_once: set[str] = set()
_flushers: list[Callable[[], None]] = []


def attach(folder: Path) -> None:
    global _folder
    _folder = folder
    os.register_at_fork(after_in_child=_start_afresh)


def _start_afresh() -> None:
    global _spare_counters
    _spare_counters = iter(())
    forget_repeats()


def forget_repeats() -> None:
    """Record anew what has been recorded before, as for the next test or cell."""
    global epoch
    epoch += 1
    _repeats.clear()
    _written_once.clear()


def folder() -> Path | None:
    """The folder of the run that this process belongs to, if it belongs to one."""
    return _folder


def current_test() -> str | None:
    return _test


def enter_test(name: str | None) -> None:
    """Lay what this process and its new children record from now on to the test `name`."""
    global _test
    _test, os.environ[TEST_VARIABLE] = name, name or ""
    forget_repeats()


def _write(kind: str, data: object, *, once: bool = False, **extra: object) -> None:
    # It starts a line too, since the writer before may have been killed half way.
    line = "\n" + json.dumps({"kind": kind, "data": data, **extra}) + "\n"
    if _folder is None or line in _written_once:
        return
    if once:
        _written_once.add(line)
    try:
        with open(_folder / FILE_NAME, "ab", buffering=0) as file:
            file.write(line.encode())
    except FileNotFoundError:
        pass  # this process has outlived its run


def _new_counters(ending: str, count: int) -> list[tuple[str, int, ctypes.c_uint64]]:
    """Counters in a new file, each with the file's name and its place there."""
    name, width = f"{os.urandom(8).hex()}.{ending}", ctypes.sizeof(ctypes.c_uint64)
    memory: bytearray | mmap.mmap = bytearray(count * width)
    if _folder is not None and _folder.exists():
        with open(_folder / name, "x+b") as file:
            file.truncate(len(memory))
            memory = mmap.mmap(file.fileno(), len(memory))
    _mappings.append(memory)
    return [(name, at, ctypes.c_uint64.from_buffer(memory, at)) for at in range(0, len(memory), width)]


def device_op_counter() -> ctypes.c_uint64:
    """A new counter for an engine to increment. The report's `device_ops` is the sum of them all."""
    return _new_counters("ops", 1)[0][2]


def record_finding(finding: Finding) -> ctypes.c_uint64:
    """Record a finding, and return the count of its occurrences, which the caller may add to."""
    global _spare_counters
    key = finding.identity
    if key not in _repeats:
        finding.tests = finding.tests or ([_test] if _test else [])
        finding.ranks = finding.ranks or _ranks()
        while (spare := next(_spare_counters, None)) is None:
            _spare_counters = iter(_new_counters("counts", _COUNTERS_PER_FILE))
        _repeats[key] = spare[2]
        _write("finding", codec.encode(finding), counter=spare[:2])
    _repeats[key].value += finding.count
    return _repeats[key]


def _ranks() -> list[int]:
    known = os.environ.get("RANK", "") if rank is None else str(rank)
    return [int(known)] if known.isdecimal() else []


def before_report(record: Callable[[], None]) -> None:
    """Have `record` called, perhaps more than once, when what is kept in memory must be written down."""
    _flushers.append(record)


def flush() -> None:
    for record in _flushers:
        record()


def record_expected_failure(test: str) -> None:
    """Withdraw the findings of a test that is marked as failing."""
    _write("expected-failure", test, once=True)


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
    record_limit(Limit(needed, stacks.current_user_place()))
    return CannotSimulate(f"samedevice cannot simulate {needed}")
