"""Noticing the errors that end a program, a thread or a worker, without changing how they look."""

import atexit
import functools
import gc
import os
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from samedevice.runtime import failures, import_hooks, journal


def watch() -> None:
    atexit.register(journal.flush)
    _watch_uncaught()
    _watch_system_exit()
    _watch_abrupt_exit()
    _watch_threads()
    import_hooks.after_import("multiprocessing.process", _watch_workers)
    import_hooks.after_import(
        "multiprocessing.pool", lambda m: _diagnose_before_sending(m.ExceptionWithTraceback)
    )
    import_hooks.after_import(
        "concurrent.futures.process", lambda m: _diagnose_before_sending(m._ExceptionWithTraceback)
    )


def record_last_error() -> None:
    """Record the error that ended the main thread, if one did."""
    trace = getattr(sys, "last_traceback", None)
    # Test runners and shells set these too, for errors that never reached the outermost frame.
    if trace and trace.tb_frame.f_back is None and trace.tb_frame.f_code.co_name in _OUTERMOST:
        failures.record(getattr(sys, "last_value", None))


_OUTERMOST = ("<module>", "_run_module_as_main")


def _watch_uncaught() -> None:
    show = sys.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        record_last_error()
        show(kind, error, trace)

    sys.excepthook = excepthook
    atexit.register(record_last_error)  # in case the program replaces the hook


def _watch_system_exit() -> None:
    """Launchers end with `except Exception: ...; sys.exit(1)` or `raise SystemExit(...) from error`.

    Python calls no hook for those. It does read the exception's `code`, with no frame running.
    """
    (members,) = gc.get_referents(vars(SystemExit))
    slot = members["code"]  # kept alive by the property, as the type's attribute cache may borrow it

    def read_code(leaving: SystemExit) -> object:
        code = slot.__get__(leaving)
        if sys._getframe().f_back is None and code not in (None, 0):
            failures.record(leaving)
        return code

    members["code"] = property(read_code, slot.__set__, slot.__delete__, slot.__doc__)


def _watch_abrupt_exit() -> None:
    leave = os._exit

    @functools.wraps(leave)
    def exit_recording(status: int) -> NoReturn:
        try:
            record_last_error()
            if status:
                failures.record(sys.exc_info()[1])
            journal.flush()
        finally:
            leave(status)

    exit_recording.__module__ = "os"  # where pickle must look for it
    os._exit = exit_recording


def _watch_threads() -> None:
    """Beneath `threading.excepthook`, which programs and test runners replace."""
    make_invoker = threading._make_invoke_excepthook  # type: ignore[attr-defined]

    def make_recording_invoker() -> Callable[[threading.Thread], None]:
        invoke = make_invoker()

        def record_and_invoke(thread: threading.Thread) -> None:
            _record_unless_success(sys.exc_info()[1])
            invoke(thread)

        return record_and_invoke

    threading._make_invoke_excepthook = make_recording_invoker  # type: ignore[attr-defined]


def _watch_workers(module: ModuleType) -> None:
    bootstrap = module.BaseProcess._bootstrap

    @functools.wraps(bootstrap)
    def bootstrap_recording(worker: Any, *args: Any, **kwargs: Any) -> Any:
        run = worker.run

        def run_recording() -> None:
            del worker.run
            try:
                run()
            except BaseException as error:
                _record_unless_success(error)
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # less this frame
                raise

        worker.run = run_recording
        return bootstrap(worker, *args, **kwargs)

    module.BaseProcess._bootstrap = bootstrap_recording


def _record_unless_success(error: BaseException | None) -> None:
    if not isinstance(error, SystemExit) or error.code not in (None, 0):
        failures.record(error)


def _diagnose_before_sending(envelope: Any) -> None:
    """Pools pickle a worker's error, which loses its frames."""
    construct = envelope.__init__

    def construct_diagnosed(self: object, error: BaseException, trace: Any) -> None:
        if finding := failures.diagnose(error):
            failures.attach(error, finding)
        construct(self, error, trace)

    envelope.__init__ = construct_diagnosed
