"""One process's part in a run: starting an engine when its framework is imported."""

import contextlib
import functools
import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any

from samedevice.errors import SetupError
from samedevice.findings.model import ExitStatus
from samedevice.session import failures, imports, journal
from samedevice.session.settings import Settings

# Each engine's module has `start(settings) -> failures.Diagnoser`.
_ENGINES = {"torch": "samedevice.pytorch", "tensorflow": "samedevice.tensorflow"}

settings: Settings | None = None  # set once this process has joined a run


def join(folder: str | Path, *, owner: bool = False) -> None:
    """Join the run that `folder` belongs to.

    A set-up error is raised in the run's `owner`. Any other process ends on one, and the owner shows it.
    """
    global settings
    settings = Settings(**json.loads(Path(folder, "settings.json").read_text()))
    journal.attach(Path(folder))
    failures.watch()
    for framework, engine in _ENGINES.items():
        imports.after_import(framework, functools.partial(_start_engine, engine, settings, owner))


def _start_engine(engine: str, settings: Settings, owner: bool, _framework: object) -> None:
    try:
        failures.add_diagnoser(_import_engine(engine).start(settings))
    except SetupError as error:
        if owner:
            raise
        journal.record_setup_error(str(error))
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
        os._exit(ExitStatus.USAGE)  # an exception could be caught, and the program run on without GPUs


def _import_engine(engine: str) -> Any:
    try:
        importlib.import_module("samedevice.native")
    except ModuleNotFoundError as error:
        raise SetupError(
            f"{sys.executable} lacks {error.name}: install samedevice with that Python"
        ) from None
    return importlib.import_module(engine)
