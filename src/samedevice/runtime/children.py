"""The environment by which a child process finds its run."""

import dataclasses
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from samedevice import variables
from samedevice.config.settings import Settings
from samedevice.runtime import patches

_BOOT_FOLDER = str(Path(__file__).parents[1] / "boot")
_TOOLS_FOLDER = str(Path(__file__).parents[1] / "nvml" / "bin")  # it has our `nvidia-smi`


def environment_joining(folder: Path, settings: Settings, base: Mapping[str, str]) -> dict[str, str]:
    """`base`, changed so that any Python started with it joins the run."""
    ours = {
        variables.RUN_FOLDER: str(folder),
        variables.SETTINGS: json.dumps(dataclasses.asdict(settings)),
        variables.BOOT_FOLDER: _BOOT_FOLDER,
        variables.PYTHON: sys.executable,
    }
    return _with_tools(_with_boot_folder({**base, **ours}), wanted=settings.has_cuda)


def environment_outside(base: Mapping[str, str]) -> dict[str, str]:
    """`base`, changed so that a process started with it belongs to no run."""
    return _with_tools({**base, variables.RUN_FOLDER: ""}, wanted=False)


def inherited_run() -> tuple[Path, Settings]:
    """The folder and settings of the run that this process was started in."""
    return Path(os.environ[variables.RUN_FOLDER]), Settings(**json.loads(os.environ[variables.SETTINGS]))


def keep_in_run(subprocess: ModuleType) -> None:
    """Keep in the run the children that the program gives an environment of their own."""
    start = subprocess.Popen._execute_child
    position = start.__code__.co_varnames.index("env")

    @patches.wrapping(subprocess.Popen, "_execute_child", "a child with its own `env` must join the run too")
    def start_in_run(*args: Any) -> None:
        if args[position] is not None and os.environ.get(variables.RUN_FOLDER):
            args = (*args[:position], _with_our_variables(args[position]), *args[position + 1 :])
        try:
            start(*args)
        except OSError as error:
            patches.hide_own_frame(error)
            raise


def _with_our_variables(environment: Mapping[Any, Any]) -> Mapping[Any, Any]:
    given = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
    if given.get(variables.RUN_FOLDER) == "":  # it is meant to stay outside
        return environment
    if variables.RUN_FOLDER not in given:
        ours = {name: value for name, value in os.environ.items() if name.startswith(variables.PREFIX)}
        given = ours | given
    settings = Settings(**json.loads(given.get(variables.SETTINGS, "{}")))
    return _with_tools(_with_boot_folder(given), wanted=settings.has_cuda)


def _with_tools(environment: dict[str, str], *, wanted: bool) -> dict[str, str]:
    """`environment`, with our `nvidia-smi` first on its PATH, or else not on it."""
    entries = environment.get("PATH", os.defpath).split(os.pathsep)
    if not wanted and _TOOLS_FOLDER not in entries:
        return environment
    others = [entry for entry in entries if entry != _TOOLS_FOLDER]
    return {**environment, "PATH": os.pathsep.join([_TOOLS_FOLDER, *others] if wanted else others)}


def _with_boot_folder(environment: Mapping[str, str]) -> dict[str, str]:
    others = [entry for entry in environment.get("PYTHONPATH", "").split(os.pathsep) if entry != _BOOT_FOLDER]
    if not any(others):  # an empty entry would mean the working folder
        others = []
    return {**environment, "PYTHONPATH": os.pathsep.join([_BOOT_FOLDER, *others])}
