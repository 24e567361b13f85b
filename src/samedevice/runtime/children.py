"""The variables by which a child process finds its run."""

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from samedevice.config.settings import Settings

FOLDER = "SAMEDEVICE_SESSION"  # set but empty, it keeps a child out of the run
SETTINGS = "SAMEDEVICE_SETTINGS"
_BOOT = "SAMEDEVICE_BOOT"  # for samedevice.pth, since shell scripts often replace PYTHONPATH
_BOOT_FOLDER = str(Path(__file__).parents[1] / "boot")


def joining(folder: Path, settings: Settings, base: Mapping[str, str]) -> dict[str, str]:
    """`base`, changed so that any Python started with it joins the run."""
    encoded = json.dumps(dataclasses.asdict(settings))
    return _booting({**base, FOLDER: str(folder), SETTINGS: encoded, _BOOT: _BOOT_FOLDER})


def inherited() -> tuple[Path, Settings]:
    """The run that this process was started in."""
    return Path(os.environ[FOLDER]), Settings(**json.loads(os.environ[SETTINGS]))


def _booting(variables: Mapping[str, str]) -> dict[str, str]:
    others = [entry for entry in variables.get("PYTHONPATH", "").split(os.pathsep) if entry != _BOOT_FOLDER]
    return {**variables, "PYTHONPATH": os.pathsep.join([_BOOT_FOLDER, *(others if any(others) else [])])}


def pass_on(subprocess: ModuleType) -> None:
    """Keep in the run the children that the program gives an environment of their own."""
    start = subprocess.Popen._execute_child
    position = start.__code__.co_varnames.index("env")

    def start_in_run(*args: Any) -> None:
        if args[position] is not None and os.environ.get(FOLDER):
            given = {os.fsdecode(name): os.fsdecode(value) for name, value in args[position].items()}
            if given.get(FOLDER) != "":
                ours = {name: value for name, value in os.environ.items() if name.startswith("SAMEDEVICE_")}
                given = _booting(given if FOLDER in given else ours | given)
                args = (*args[:position], given, *args[position + 1 :])
        try:
            start(*args)
        except OSError as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # without this frame
            raise

    subprocess.Popen._execute_child = start_in_run
