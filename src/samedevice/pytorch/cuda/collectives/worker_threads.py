"""Threads that carry out communication in order, as NCCL's streams do."""

import contextlib
import datetime
import multiprocessing.util
import queue
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch.cuda.collectives import core
from samedevice.pytorch.engine import core as engine
from samedevice.runtime import debug, exit_hooks, limits, patches
from samedevice.runtime.listeners import Listeners

Work = Any  # a c10d Work
_Work = torch.distributed.Work
_Job = Callable[[], object]
_Jobs = queue.Queue[tuple[_Job | None, Any]]  # each with the `core.Completion` of its work

on_submit: Listeners[[]] = Listeners()  # the program has started to communicate


class Lane:
    """A thread that runs jobs in order.

    It is no executor, since those are joined at exit, where a failed rank would wait for its peers for ever.
    """

    def __init__(self, *, finish_at_exit: bool = True, backend_errors: bool = True) -> None:
        """A job's failure is raised as a `DistBackendError`, or without `backend_errors` a `RuntimeError`."""
        self._jobs = _Jobs()
        threading.Thread(
            target=_serve, args=[self._jobs, backend_errors], name="samedevice", daemon=True
        ).start()
        weakref.finalize(self, self._jobs.put, (None, None)).atexit = False
        if finish_at_exit:
            # Unlike `atexit`, this also runs in forked workers, and only in the process that asked.
            multiprocessing.util.Finalize(None, _finish, args=[self._jobs], exitpriority=0)

    def submit(self, job: _Job, results: Sequence[Tensor] = ()) -> Work:
        if engine.is_capturing():
            raise limits.cannot_simulate("a collective within a CUDA graph")
        on_submit.tell()
        work = core.Work(results)
        self._jobs.put((job, core.Completion(work)))
        return work

    def drain(self) -> None:
        self._jobs.join()


def finished(results: Sequence[Tensor]) -> Work:
    work = core.Work(results)
    core.Completion(work).succeed()
    return work


def _serve(jobs: _Jobs, backend_errors: bool) -> None:
    while _run_next(jobs, backend_errors):
        jobs.task_done()
    jobs.task_done()


def _run_next(jobs: _Jobs, backend_errors: bool) -> bool:
    """Run one job, or return False at the end."""
    job, completion = jobs.get()
    if job is None:
        return False
    failure = _attempt(job)
    del job  # with its tensors, before the program goes on and counts its memory
    if failure is None:
        completion.succeed()
    else:
        completion.fail(failure, backend_errors)
    return True


def _attempt(job: _Job) -> str | None:
    """Run a job, and return its error's text, if any. The error itself would keep the job's tensors alive."""
    try:
        job()
    except Exception as error:
        debug.show_error("complete a collective", error)
        return str(error)
    return None


def _finish(jobs: _Jobs) -> None:
    """Wait for the remaining jobs, unless the process is ending on an error."""
    if not exit_hooks.is_ending_on_error():
        jobs.join()


def _is_completed(work: Work) -> bool:
    return _noting_wait(work, _Work.is_completed(work))


def _wait(work: Work, timeout: datetime.timedelta = datetime.timedelta()) -> bool:
    """`Work.wait`. Without a timeout only NCCL's stream waits, so the host learns nothing."""
    done = _Work.wait(work, timeout)
    return _noting_wait(work, done) if timeout else done


def _noting_wait(work: Work, done: bool) -> bool:
    """Return `done`. If it is true, the host also knows that its GPU has done what it was given before."""
    with contextlib.suppress(RuntimeError):  # work that failed
        for tensor in work.get_future().value()[:1] if done else ():
            torch.cuda.current_stream(tensor.device if tensor.is_cuda else None).synchronize()
    return done


def install() -> None:
    reason = "a host that has waited for a collective has also waited for the copies before it"
    patches.replace(core.Work, "is_completed", _is_completed, reason)
    patches.replace(core.Work, "wait", _wait, reason)
