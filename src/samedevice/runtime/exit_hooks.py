"""Noticing the errors that end a program, a thread or a worker, without changing how they look."""

import atexit
import contextlib
import gc
import os
import sys
import threading
from collections.abc import Callable
from types import FrameType, ModuleType, TracebackType
from typing import Any, NoReturn

from samedevice.runtime import caught_errors, failures, patches, stacks
from samedevice.runtime.import_hooks import after_import
from samedevice.runtime.journal import journal
from samedevice.runtime.stacks import Frame, Position

_OUTERMOST_FUNCTIONS = ("<module>", "_run_module_as_main")

_failed_workers: set[int] = set()  # by process id, since a fork inherits this


def install() -> None:
    atexit.register(_renew_interruption)  # the first to be registered is the last to run
    atexit.register(journal.before_report.tell)
    _watch_uncaught()
    _watch_system_exit()
    _watch_exit_calls()
    _watch_abrupt_exit()
    _watch_threads()
    after_import("multiprocessing.process", _watch_workers)


def record_last_error() -> None:
    """Record the error that ended the main thread, if one did."""
    failures.record(_uncaught_error())


def _uncaught_error() -> BaseException | None:
    trace = getattr(sys, "last_traceback", None)
    # Test runners and shells set these too, for errors that never reached the outermost frame.
    return getattr(sys, "last_value", None) if trace and _is_outermost(trace) else None


def _is_outermost(trace: TracebackType) -> bool:
    return trace.tb_frame.f_back is None and trace.tb_frame.f_code.co_name in _OUTERMOST_FUNCTIONS


def _renew_interruption() -> None:
    """Have Python end by SIGINT after an uncaught Ctrl-C, as it would without our exit handlers.

    It goes by how the last `exec` or `eval` of a string ended, and importing a module runs many.
    """
    if type(_uncaught_error()) is KeyboardInterrupt:
        with contextlib.suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")


def _watch_uncaught() -> None:
    show = sys.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        record_last_error()
        if (
            sys._getframe().f_back
        ):  # a runner such as `coverage run` has caught it, and shows it as Python would
            caught_errors.remember_unexpected(error)
        show(kind, error, trace)

    patches.replace(sys, "excepthook", excepthook, "an uncaught error may be a finding")
    atexit.register(record_last_error)  # in case the program replaces the hook


def _watch_system_exit() -> None:
    """Record the error behind `except Exception: sys.exit(1)` or `raise SystemExit(...) from error`.

    Python calls no hook for those. It does read the exception's `code`, with no frame running.
    """
    slot = vars(SystemExit)["code"]

    def read_code(leaving: SystemExit) -> object:
        code = slot.__get__(leaving)
        if sys._getframe().f_back is None and code not in (None, 0):
            failures.record(leaving)
            if caught_errors.any_remembered():
                caught_errors.record_reasons_for_exit(_frames_of_final_exit())
        return code

    watched = property(read_code, slot.__set__, slot.__delete__, slot.__doc__)
    patches.set_on_built_in(SystemExit, "code", watched, "launchers turn an error into an exit status")


def _frames_of_final_exit() -> list[Frame]:
    """Before Python 3.12, the `SystemExit` is not given its traceback, so that must be looked for."""
    traces = [value for value in gc.get_objects() if type(value) is TracebackType and _is_outermost(value)]
    return stacks.frames_in(
        next((trace for trace in traces if trace.tb_lasti == trace.tb_frame.f_lasti), None)
    )


def _watch_exit_calls() -> None:
    leave = sys.exit

    @patches.wrapping(sys, "exit", "Python may end without making the exception, and so without reading it")
    def exit_with_exception(status: Any = None, /) -> NoReturn:
        try:
            leave(status)
        except SystemExit as leaving:
            if caught_errors.any_remembered() and _is_failure(leaving):
                caught_errors.keep_reasons_for_exit(stacks.frames_around(sys._getframe()))
            patches.hide_own_frame(leaving)
            raise


def _watch_abrupt_exit() -> None:
    leave, first_process = os._exit, os.getpid()

    @patches.wrapping(os, "_exit", "it runs no exit handler")
    def exit_recording(status: int) -> NoReturn:
        try:
            record_last_error()
            if status and not (os.getpid() != first_process and _answers_parent(sys._getframe(1))):
                failures.record(sys.exc_info()[1])
                caught_errors.record_reasons_for_exit(stacks.frames_around(sys._getframe()))
            journal.before_report.tell()
        finally:
            leave(status)

    exit_recording.__module__ = "os"  # where pickle must look for it


def _answers_parent(caller: FrameType) -> bool:
    """Whether a fork's status says which error it has caught. Its parent judges that, as a test would."""
    if sys.exc_info()[1] is None:
        return False
    from samedevice.runtime import source  # it is slow to import
    from samedevice.syntax import exits

    site = source.site_at(Position.of(caller))
    return site is not None and exits.tells_which_error(site)


def _watch_threads() -> None:
    make_invoker = threading._make_invoke_excepthook  # type: ignore[attr-defined]
    reason = "it lies beneath `threading.excepthook`, which programs and test runners replace"

    @patches.wrapping(threading, "_make_invoke_excepthook", reason)
    def make_recording_invoker() -> Callable[[threading.Thread], None]:
        invoke = make_invoker()

        def record_and_invoke(thread: threading.Thread) -> None:
            if _is_failure(error := sys.exc_info()[1]):
                failures.record(error)
            invoke(thread)

        return record_and_invoke


def _watch_workers(module: ModuleType) -> None:
    bootstrap = module.BaseProcess._bootstrap

    @patches.wrapping(module.BaseProcess, "_bootstrap", "it prints a worker's error, and calls no hook")
    def bootstrap_recording(worker: Any, *args: Any, **kwargs: Any) -> Any:
        run = worker.run

        def run_recording() -> None:
            del worker.run
            try:
                run()
            except BaseException as error:
                if _is_failure(error):
                    _failed_workers.add(os.getpid())
                    failures.record(error)
                    caught_errors.record_reasons_for_exit(stacks.traceback_frames(error))
                patches.hide_own_frame(error)
                raise

        worker.run = run_recording
        return bootstrap(worker, *args, **kwargs)


def is_ending_on_error() -> bool:
    """For an exit handler: whether an error or a failing exit status is what ends this process."""
    # Newer Pythons run a worker's handlers only once they have printed its error and forgotten it.
    error = sys.exc_info()[1] or getattr(sys, "last_value", None)
    return _is_failure(error) or os.getpid() in _failed_workers


def _is_failure(error: BaseException | None) -> bool:
    return error.code not in (None, 0) if isinstance(error, SystemExit) else error is not None
