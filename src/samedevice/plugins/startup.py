"""One process's part in a run: starting an engine when its framework is imported."""

import contextlib
import functools
import gc
import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from samedevice.config.settings import Settings
from samedevice.errors import SetupError
from samedevice.model.findings import ExitStatus, Note
from samedevice.runtime import children, exit_hooks, failures, import_hooks, journal

# Each engine's module has `start(settings) -> failures.Diagnoser`.
_ENGINES = {"torch": "samedevice.pytorch", "tensorflow": "samedevice.tensorflow"}

# Hosts catch errors themselves, so each has a plugin with `attach(module)`.
_HOSTS = {
    "_pytest.config": "samedevice.plugins.pytest.loading",
    "unittest": "samedevice.plugins.unittest",
    "IPython.core.interactiveshell": "samedevice.plugins.ipython",
}

settings: Settings | None = None  # set once this process has joined a run
_engine_started = False

# Entered while an engine starts. A host that captures output lets the build's progress and errors through.
uncaptured: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext


def abort() -> NoReturn:
    """End on a set-up error. An exception could be caught, and the program run on without GPUs."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    os._exit(ExitStatus.USAGE)


def _leave_to_owner(error: SetupError) -> None:
    journal.record_setup_error(str(error))
    abort()


def join(folder: Path, chosen: Settings, on_error: Callable[[SetupError], None] = _leave_to_owner) -> None:
    """Join the run that `folder` belongs to. `on_error` is called if an engine cannot start."""
    global settings
    settings = chosen
    journal.attach(folder)
    if chosen.real and (chosen.memory or chosen.profile):
        journal.record_note(
            Note("real-gpus", "--memory and --profile need virtual GPUs, so they did nothing")
        )
    exit_hooks.watch()
    import_hooks.after_import("subprocess", children.pass_on)
    for host, plugin in _HOSTS.items():
        import_hooks.after_import(host, functools.partial(_attach_plugin, plugin))
    for framework, engine in _ENGINES.items():
        import_hooks.after_import(framework, functools.partial(_start_engine, engine, on_error))


def change_settings(wanted: Settings) -> None:
    """Apply what the program asks for, in a run that was started with something else."""
    global settings
    folder = journal.folder()
    assert settings and folder
    if wanted != settings and _engine_started:
        changes = [f"{name}={value}" for name, value in vars(wanted).items() if value != vars(settings)[name]]
        raise SetupError(
            f"the virtual GPUs have already started, so it is too late for {', '.join(changes)}: "
            "ask before the framework is imported, or on the command line"
        )
    settings = wanted
    os.environ.update(children.joining(folder, wanted, os.environ))


def _attach_plugin(plugin: str, host: object) -> None:
    importlib.import_module(plugin).attach(host)


def _start_engine(engine: str, on_error: Callable[[SetupError], None], _framework: object) -> None:
    global _engine_started
    _engine_started = True
    with uncaptured(), _without_collections():
        try:
            failures.add_diagnoser(_import_engine(engine).start(settings))
        except SetupError as error:
            on_error(error)
        except Exception:
            advice = "`samedevice doctor` checks the set-up; if that passes, this is a bug in samedevice"
            on_error(SetupError(f"the virtual GPUs failed to start. {advice}:\n{traceback.format_exc()}"))


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """A full collection of the framework's objects would cost more than starting an engine does."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def _import_engine(engine: str) -> ModuleType:
    try:
        importlib.import_module("samedevice.native")
    except ModuleNotFoundError as error:  # a child may be another environment's Python
        raise SetupError(f"{sys.executable} lacks {error.name}: install samedevice there") from None
    return importlib.import_module(engine)
