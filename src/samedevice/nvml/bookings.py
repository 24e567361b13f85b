"""The GPU memory that each process of a run has booked, at the moment when another asks.

A process that uses a GPU keeps a named pipe in the run's folder, on which a thread of ours sleeps. A byte in
the pipe makes it write down its figures. So no operator pays for this, and a process that has ended, however
it did, is known by its pipe having no reader.
"""

import contextlib
import json
import os
import signal
import sys
import time
from _thread import start_new_thread  # now, before gevent can replace it
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from samedevice.runtime import debug, internal_errors
from samedevice.runtime.membership import membership

# Gives the bytes that this process holds, by the machine's number for each GPU that it has used.
Measure = Callable[[], dict[int, int]]

_PIPE, _ANSWER = ".gpus", ".booked"
_PATIENCE_SECONDS = 3  # a process may be stopped, or keep Python's lock. Its last answer then stands.
_POLL_SECONDS = 0.001


class Booking(NamedTuple):
    process: int
    program: str
    gpu: int
    size: int


_open_pipes: list[int] = []


def publish(framework: str, measure: Measure) -> None:
    """From now on, answer for the memory that a framework holds in this process."""
    if not membership.joined:
        return
    pipe = membership.folder / f"{os.getpid()}.{framework}{_PIPE}"
    with internal_errors.contained("show this process to NVML"):
        pipe.unlink(missing_ok=True)  # of an earlier process with this id
        os.mkfifo(pipe)
        descriptor = os.open(pipe, os.O_RDWR)  # as a writer too, so that reading waits and never ends
        _open_pipes.append(descriptor)
        os.register_at_fork(after_in_child=_close_pipes)
        start_new_thread(_answer_each_question, (descriptor, pipe, measure))


def _close_pipes() -> None:
    """A forked child has no thread to answer, and must not keep its parent's memory booked."""
    while _open_pipes:
        with contextlib.suppress(OSError):
            os.close(_open_pipes.pop())


def _answer_each_question(descriptor: int, pipe: Path, measure: Measure) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are the program's
    draft = pipe.with_suffix(".draft")
    try:
        while os.read(descriptor, 4096):
            answer = {"time": time.monotonic_ns(), "program": _program(), "sizes": list(measure().items())}
            draft.write_text(json.dumps(answer))
            draft.replace(pipe.with_suffix(_ANSWER))
    except Exception as error:  # as when the run's folder has gone
        debug.show_error("tell NVML of this process's memory", error)


def _program() -> str:
    """As NVML names it: the first word of the command."""
    return sys.orig_argv[0]


def frameworks_in(folder: Path) -> set[str]:
    """Those that have used the run's GPUs so far."""
    return {Path(pipe.stem).suffix[1:] for pipe in folder.glob(f"*{_PIPE}")}


def current(folder: Path) -> list[Booking]:
    """One for each living process and each GPU that it has used, in the order of the GPUs."""
    asked_at, deadline = time.monotonic_ns(), time.monotonic() + _PATIENCE_SECONDS
    asked = [pipe for pipe in folder.glob(f"*{_PIPE}") if _ask(pipe)]
    totals: Counter[tuple[int, int, str]] = Counter()  # a process may have two frameworks
    for pipe in asked:
        answer = _await_answer(pipe, asked_at, deadline)
        for gpu, size in answer["sizes"] if answer else ():
            totals[gpu, int(pipe.name.partition(".")[0]), answer["program"]] += size
    return [Booking(process, program, gpu, size) for (gpu, process, program), size in sorted(totals.items())]


def _ask(pipe: Path, question: bytes = b"?") -> bool:
    """Whether the pipe's process lives."""
    try:
        descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return False
    with contextlib.suppress(OSError):  # it is full of questions, or its process has just ended
        os.write(descriptor, question)
    os.close(descriptor)
    return True


def _await_answer(pipe: Path, asked_at: int, deadline: float) -> dict[str, Any]:
    """It is empty if the process has ended meanwhile, or has never answered."""
    answer: dict[str, Any] = {}
    while _ask(pipe, b""):
        with contextlib.suppress(FileNotFoundError):
            answer = json.loads(pipe.with_suffix(_ANSWER).read_bytes())
        if answer.get("time", 0) >= asked_at or time.monotonic() > deadline:
            return answer
        time.sleep(_POLL_SECONDS)
    return {}
