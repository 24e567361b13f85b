"""Noticing the errors that end a program, a thread or a worker, and having them diagnosed."""

import atexit
import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NoReturn

from samedevice.errors import CannotSimulate
from samedevice.findings import codec
from samedevice.findings.model import Finding, Note
from samedevice.session import frames, imports, journal

# Explains one exception, or returns None if it is not a device error of this framework.
Diagnoser = Callable[[BaseException], Finding | None]

# Attributes of an exception. They hold plain data, so they survive pickling.
_DIAGNOSIS, _RECORDED = "_samedevice_finding", "_samedevice_recorded"

_diagnosers: list[Diagnoser] = []


def add_diagnoser(diagnoser: Diagnoser) -> None:
    _diagnosers.append(diagnoser)


def chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error and every one that it was raised from, during or around, outermost first."""
    seen, pending = set(), [error]
    while pending:
        error = pending.pop()
        if error is not None and id(error) not in seen:
            seen.add(id(error))
            yield error
            grouped = error.exceptions if hasattr(error, "subgroup") else ()  # type: ignore[attr-defined]
            pending += [error.__context__, error.__cause__, *grouped]


def diagnose(error: BaseException) -> Finding | None:
    """The finding for `error` or for an error inside it. Never raises."""
    errors = list(chain(error))
    if any(isinstance(each, CannotSimulate) for each in errors):
        return None
    for each in errors:
        if _DIAGNOSIS in vars(each):
            finding = codec.decode(Finding, vars(each)[_DIAGNOSIS])
            # It came from a worker, whose stack continues this one.
            finding.stack[:0] = [
                p for p in frames.traceback_stack(each.__traceback__) if p not in finding.stack
            ]
            return finding
    for each in reversed(errors):
        for diagnoser in _diagnosers:
            try:
                if found := diagnoser(each):
                    return found
            except Exception as failure:
                message = f"samedevice failed to examine a {type(each).__name__}: {failure!r}"
                journal.record_note(Note("diagnosis-failed", message))
    return None


def attach(error: BaseException, finding: Finding) -> None:
    """Make `finding` the diagnosis of `error`, wherever that is raised."""
    vars(error)[_DIAGNOSIS] = codec.encode(finding)


def record(error: BaseException | None, *, only_if_failed: bool = False) -> Finding | None:
    """Record the finding behind an error that ended something, if there is one."""
    if error is None or any(_RECORDED in vars(each) for each in chain(error)):
        return None
    finding = diagnose(error)
    if finding:
        journal.record_finding(finding, only_if_failed=only_if_failed)
        if not only_if_failed:
            vars(error)[_RECORDED] = True
    return finding


def watch() -> None:
    _watch_main_thread()
    _watch_threads()
    imports.after_import("multiprocessing.process", _watch_workers)
    imports.after_import("multiprocessing.pool", lambda m: _diagnose_before_sending(m.ExceptionWithTraceback))
    imports.after_import(
        "concurrent.futures.process", lambda m: _diagnose_before_sending(m._ExceptionWithTraceback)
    )


def _watch_main_thread() -> None:
    show, leave = sys.excepthook, sys.exit

    def excepthook(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        record(error)
        show(kind, error, trace)

    @functools.wraps(leave)
    def exit_while_handling(status: Any = None, /) -> NoReturn:
        if status:  # `except Exception: ...; sys.exit(1)`, as launchers do
            record(sys.exc_info()[1], only_if_failed=True)
        leave(status)

    sys.excepthook, sys.exit = excepthook, exit_while_handling
    atexit.register(record_last_error)


def record_last_error() -> None:
    """Record the error that ended the program, even if the program replaced `sys.excepthook`."""
    record(getattr(sys, "last_value", None))


@contextlib.contextmanager
def _recording() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if not isinstance(error, SystemExit) or error.code:
            record(error)
        raise


def _watch_threads() -> None:
    show = threading.excepthook

    def excepthook(arguments: threading.ExceptHookArgs) -> None:
        record(arguments.exc_value)
        show(arguments)

    threading.excepthook = excepthook


def _watch_workers(module: ModuleType) -> None:
    bootstrap = module.BaseProcess._bootstrap

    @functools.wraps(bootstrap)
    def bootstrap_recording(worker: Any, *args: Any, **kwargs: Any) -> Any:
        worker.run = _recording()(worker.run)
        return bootstrap(worker, *args, **kwargs)

    module.BaseProcess._bootstrap = bootstrap_recording


def _diagnose_before_sending(envelope: Any) -> None:
    """Pools pickle a worker's error, which loses its frames."""
    construct = envelope.__init__

    def construct_diagnosed(self: object, error: BaseException, trace: Any) -> None:
        if finding := diagnose(error):
            attach(error, finding)
        construct(self, error, trace)

    envelope.__init__ = construct_diagnosed
