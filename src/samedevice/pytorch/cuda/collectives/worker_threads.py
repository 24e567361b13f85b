"""Threads that carry out communication in order, as NCCL's streams do."""

import contextlib
import datetime
import multiprocessing.util
import queue
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch.cuda.collectives.core import native

Work = Any  # a c10d Work
_Work = torch.distributed.Work
_Jobs = queue.Queue[tuple[Callable[[], object] | None, Work]]


class Lane:
    """Not an executor, whose threads are joined at exit: a failed rank would wait for its peers for ever."""

    def __init__(self, *, finish_at_exit: bool = True) -> None:
        self._jobs = _Jobs()
        threading.Thread(target=_serve, args=[self._jobs], name="samedevice", daemon=True).start()
        weakref.finalize(self, self._jobs.put, (None, None)).atexit = False
        if finish_at_exit:
            # Unlike `atexit`, this also runs in forked workers, and only in the process that asked.
            multiprocessing.util.Finalize(None, _finish, args=[self._jobs], exitpriority=0)

    def submit(self, job: Callable[[], object], results: Sequence[Tensor] = ()) -> Work:
        work = native.Work(results)
        self._jobs.put((job, work))
        return work

    def drain(self) -> None:
        self._jobs.join()


def finished(results: Sequence[Tensor]) -> Work:
    work = native.Work(results)
    work._succeed()
    return work


def _serve(jobs: _Jobs) -> None:
    while _run_next(jobs):
        jobs.task_done()
    jobs.task_done()


def _run_next(jobs: _Jobs) -> bool:
    """A function of its own, so that the job's tensors are released before it counts as done."""
    job, work = jobs.get()
    if job is None:
        return False
    try:
        job()
        del job  # before the program goes on, and counts its memory
    except Exception as error:
        work._fail(str(error))
    else:
        work._succeed()
    return True


def _finish(jobs: _Jobs) -> None:
    ending = sys.exc_info()[1] or getattr(sys, "last_value", None)
    if ending is None or (isinstance(ending, SystemExit) and not ending.code):
        jobs.join()


def _is_completed(work: Work) -> bool:
    return _noting_wait(work, _Work.is_completed(work))


def _wait(work: Work, timeout: datetime.timedelta = datetime.timedelta()) -> bool:
    """Without a timeout only NCCL's stream waits, so the host learns nothing."""
    done = _Work.wait(work, timeout)
    return _noting_wait(work, done) if timeout else done


def _noting_wait(work: Work, done: bool) -> bool:
    """Once the host knows that work is done, so is what its GPU was given before."""
    with contextlib.suppress(RuntimeError):  # work that failed
        for tensor in work.get_future().value()[:1] if done else ():
            torch.cuda.current_stream(tensor.device if tensor.is_cuda else None).synchronize()
    return done


native.Work.is_completed, native.Work.wait = _is_completed, _wait
