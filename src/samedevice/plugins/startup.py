"""Joining a run: from then on, an engine starts when its framework is imported."""

import contextlib
import functools
import gc
import importlib
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from samedevice import frameworks
from samedevice.config.settings import Settings
from samedevice.errors import SetupError
from samedevice.model.codes import Code
from samedevice.model.report import ExitStatus, Note
from samedevice.nvml import installation as nvml
from samedevice.plugins import hosts
from samedevice.pytorch.ecosystem import on_demand
from samedevice.runtime import children, debug, error_hooks, exit_hooks, failures, pickled_code
from samedevice.runtime.attempts import attempts
from samedevice.runtime.import_hooks import after_import, around_import
from samedevice.runtime.journal import journal
from samedevice.runtime.membership import membership

SetupErrorHandler = Callable[[SetupError], None]


def abort() -> NoReturn:
    """End on a set-up error. An exception could be caught, and the program run on without GPUs."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):  # it is missing, broken or closed
            stream.flush()
    os._exit(ExitStatus.USAGE)


def _leave_to_owner(error: SetupError) -> None:
    journal.record_setup_error(str(error))
    abort()


def join_as_launched(folder: Path, settings: Settings) -> None:
    """Join a run as this process starts."""
    if settings.quick:
        from samedevice.quick import installation

        installation.install()
    if settings.lift:
        from samedevice.plugins import lifting

        for name in frameworks.import_names():  # by then the main program is known
            after_import(name, lambda _module: lifting.begin_script_if_it_is_one())
    join(folder, settings, _leave_to_owner)


def join(folder: Path, settings: Settings, on_error: SetupErrorHandler) -> None:
    """Join the run that `folder` belongs to. `on_error` is called if an engine cannot start."""
    debug.say("run", f"{sys.executable} joins {folder} with {settings}")
    membership.join(folder, settings)
    journal.attach(folder)
    if settings.real and (settings.memory or settings.profile):
        message = "--memory and --profile need virtual GPUs, so they did nothing"
        journal.record_note(Note(Code.REAL_GPUS, message))
    exit_hooks.install()
    error_hooks.install()
    pickled_code.install()
    after_import("subprocess", children.keep_in_run)
    _turn_lifting_on_if_wanted()
    hosts.attach_on_import()
    if settings.has_cuda:
        nvml.install()
        on_demand.install()
    for name in frameworks.import_names():
        after_import(name, functools.partial(_start_engine, name, on_error))
        around_import(name, _without_collections())


def require_one_card(settings: Settings) -> None:
    """Only `samedevice run` and `samedevice fix` can start the program once for each."""
    if len(settings.for_each_card()) > 1:
        names = ",".join(settings.card or ())
        raise SetupError(
            f"this process can have only one card, not {names}: choose one, "
            f"or start it with `samedevice run --card {shlex.quote(names)}`"
        )


def change_settings(wanted: Settings) -> None:
    """Apply what the program asks for, here and in its new children, in a run with other settings."""
    require_one_card(wanted)
    membership.change_settings(wanted)
    os.environ.update(children.environment_joining(membership.folder, wanted, os.environ))
    _turn_lifting_on_if_wanted()


def _turn_lifting_on_if_wanted() -> None:
    if membership.settings.lift and not attempts.project:
        attempts.turn_on(membership.settings)
        hosts.lift_on_import()


def _start_engine(name: str, on_error: SetupErrorHandler, module: ModuleType) -> None:
    settings = membership.settings
    gpus = "real GPUs, as `--gpus real` asks" if settings.real else f"{settings.gpus} virtual GPU(s)"
    debug.say("engine", f"{name} {getattr(module, '__version__', '')} was imported, and gets {gpus}")
    with membership.starting_engine(), _without_collections():
        try:
            _require_dependencies()
            failures.add_diagnoser(frameworks.load(name).start(settings))
        except SetupError as error:
            debug.show_error(f"start the engine for {name}", error)
            on_error(error)
        except Exception:
            import traceback

            advice = "`samedevice doctor` checks the set-up; if that passes, this is a bug in samedevice"
            on_error(SetupError(f"the virtual GPUs failed to start. {advice}:\n{traceback.format_exc()}"))


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Pause the garbage collector. Its rounds over a framework's new objects take longer than our start."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # which leaves them in the oldest generation, unexamined
        if collecting:
            gc.enable()


def _require_dependencies() -> None:
    """Check that this Python can build and load a core. A child may be another environment's."""
    try:
        importlib.import_module("samedevice.native")
    except ModuleNotFoundError as error:
        raise SetupError(f"{sys.executable} lacks {error.name}: install samedevice there") from None
