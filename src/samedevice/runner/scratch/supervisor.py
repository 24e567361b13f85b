"""The process that runs a command on the scratch file system, and ends as the command does."""

import contextlib
import errno
import os
import resource
import signal
import traceback
from collections.abc import Collection
from typing import NoReturn

from samedevice.runner.scratch import landlock, linux, plan, ptrace, seccomp, system_calls
from samedevice.runner.scratch.changes import Refused
from samedevice.runner.scratch.plan import Plan, Refusal
from samedevice.runner.scratch.redirector import Redirector

_DEVICES_AND_SETTINGS = ("/dev", "/proc", "/sys")
# These are sent to our group.
_FOR_THE_COMMAND = (
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
)
_FAILED = 127


def main(folder: str, command: list[str]) -> NoReturn:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the kernel would write a core into the working folder
    try:
        status = _supervise(plan.load(folder), command)
    except Exception:
        plan.record_failure(folder, f"the scratch file system failed:\n{traceback.format_exc()}")
        status = _FAILED
    if status < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def _supervise(layout: Plan, command: list[str]) -> int:
    """Run the command to its end, and return its exit status."""
    processor = linux.processor()
    assert processor
    handlers = system_calls.handlers(Redirector(layout), processor)
    refusals: set[Refusal] = set()

    def handle(call: ptrace.SystemCall) -> None:
        try:
            handlers[call.number](call)
        except Refused as refused:
            call.answer(-errno.EROFS)
            if refused.refusal not in refusals:
                refusals.add(refused.refusal)
                plan.record_refusal(layout.folder, refused.refusal)
        except OSError as error:
            call.answer(-(error.errno or errno.EIO))

    when_traced, say_traced = os.pipe()
    child = os.fork()
    if child == 0:
        os.close(say_traced)
        _become(command, layout, handlers, processor, when_traced)
    for number in _FOR_THE_COMMAND:
        signal.signal(number, signal.SIG_IGN)
    try:
        ptrace.seize(child)
    except OSError as error:
        plan.record_failure(
            layout.folder, plan.unavailable(f"tracing a process is refused ({error.strerror})")
        )
        return _FAILED
    plan.record_program(layout.folder, child)
    os.write(say_traced, b"!")
    return ptrace.follow(child, processor, handle)


def _become(
    command: list[str], layout: Plan, calls: Collection[int], processor: linux.Processor, when_traced: int
) -> NoReturn:
    """In the child: confine this process, and replace it with the command."""
    try:
        if os.read(when_traced, 1):
            for number in (
                signal.SIGPIPE,
                signal.SIGXFSZ,
            ):  # Python ignores them, and a command inherits that
                signal.signal(number, signal.SIG_DFL)
            _confine_and_run(command, layout, calls, processor)
    finally:
        os._exit(_FAILED)


def _confine_and_run(
    command: list[str], layout: Plan, calls: Collection[int], processor: linux.Processor
) -> None:
    try:
        seccomp.give_up_new_privileges()
        landlock.allow_writes_only_in(layout.writable, only_to_existing_files=_DEVICES_AND_SETTINGS)
        seccomp.stop_at(calls, processor)
    except OSError as error:
        plan.record_failure(
            layout.folder, plan.unavailable(f"confining a process is refused ({error.strerror})")
        )
        return
    try:
        os.execvp(command[0], command)
    except OSError as error:
        plan.record_failure(layout.folder, f"cannot run {command[0]}: {error.strerror}")
