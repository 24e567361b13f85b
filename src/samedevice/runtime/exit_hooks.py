"""Noticing the errors that end a program, a thread or a worker, without changing how they look."""

import atexit
import gc
import os
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from samedevice.runtime import failures, patches
from samedevice.runtime.import_hooks import after_import
from samedevice.runtime.journal import journal

_OUTERMOST_FUNCTIONS = ("<module>", "_run_module_as_main")

_failed_workers: set[int] = set()  # by process id, since a fork inherits this


def install() -> None:
    atexit.register(journal.before_report.tell)
    _watch_uncaught()
    _watch_system_exit()
    _watch_abrupt_exit()
    _watch_threads()
    after_import("multiprocessing.process", _watch_workers)
    after_import("multiprocessing.pool", lambda pool: _diagnose_before_sending(pool.ExceptionWithTraceback))
    after_import(
        "concurrent.futures.process", lambda pool: _diagnose_before_sending(pool._ExceptionWithTraceback)
    )


def record_last_error() -> None:
    """Record the error that ended the main thread, if one did."""
    trace = getattr(sys, "last_traceback", None)
    if trace is None:
        return
    # Test runners and shells set these too, for errors that never reached the outermost frame.
    if trace.tb_frame.f_back is None and trace.tb_frame.f_code.co_name in _OUTERMOST_FUNCTIONS:
        failures.record(getattr(sys, "last_value", None))


def _watch_uncaught() -> None:
    show = sys.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        record_last_error()
        show(kind, error, trace)

    patches.replace(sys, "excepthook", excepthook, "an uncaught error may be a finding")
    atexit.register(record_last_error)  # in case the program replaces the hook


def _watch_system_exit() -> None:
    """Record the error behind `except Exception: sys.exit(1)` or `raise SystemExit(...) from error`.

    Python calls no hook for those. It does read the exception's `code`, with no frame running.
    """
    (members,) = gc.get_referents(vars(SystemExit))  # a built-in type's attributes are read-only otherwise
    slot = members["code"]  # kept alive by the property, as the type's attribute cache may borrow it

    def read_code(leaving: SystemExit) -> object:
        code = slot.__get__(leaving)
        if sys._getframe().f_back is None and code not in (None, 0):
            failures.record(leaving)
        return code

    members["code"] = property(read_code, slot.__set__, slot.__delete__, slot.__doc__)
    patches.record_native("builtins.SystemExit.code", "launchers turn an error into an exit status")


def _watch_abrupt_exit() -> None:
    leave = os._exit

    @patches.wrapping(os, "_exit", "it runs no exit handler")
    def exit_recording(status: int) -> NoReturn:
        try:
            record_last_error()
            if status:
                failures.record(sys.exc_info()[1])
            journal.before_report.tell()
        finally:
            leave(status)

    exit_recording.__module__ = "os"  # where pickle must look for it


def _watch_threads() -> None:
    make_invoker = threading._make_invoke_excepthook  # type: ignore[attr-defined]
    reason = "it lies beneath `threading.excepthook`, which programs and test runners replace"

    @patches.wrapping(threading, "_make_invoke_excepthook", reason)
    def make_recording_invoker() -> Callable[[threading.Thread], None]:
        invoke = make_invoker()

        def record_and_invoke(thread: threading.Thread) -> None:
            _record_unless_success(sys.exc_info()[1])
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
                _record_unless_success(error)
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


def _record_unless_success(error: BaseException | None) -> None:
    if _is_failure(error):
        failures.record(error)


def _diagnose_before_sending(envelope: Any) -> None:
    construct = envelope.__init__

    @patches.wrapping(envelope, "__init__", "a pool pickles a worker's error, which loses its frames")
    def construct_diagnosed(self: object, error: BaseException, trace: Any) -> None:
        if finding := failures.diagnose(error):
            failures.attach(error, finding)
        construct(self, error, trace)
