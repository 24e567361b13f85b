"""Runs as each Python process of a trial starts, and shows it edited copies in place of the user's files.

It imports only the standard library, since the process may be of an environment without samedevice.
It is also the trial's pytest plug-in. PYTEST_DONT_REWRITE
"""

import builtins
import importlib.machinery
import importlib.util
import io
import json
import os
import sys
from collections.abc import Callable
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_TRIAL = os.environ.get("SAMEDEVICE_TRIAL", "")
_open = io.open


class _Overlay:
    """Redirects every way in which Python reads source, from the user's files to their edited copies."""

    def __init__(self, copies: dict[str, str]) -> None:
        self._copies = copies  # by the real path of the user's file
        self._names = set(map(os.path.basename, copies))

    def redirect(self, file: Any) -> Any:
        """The file to read in place of this one, which is usually itself."""
        path = os.fspath(file) if isinstance(file, os.PathLike) else file
        if not isinstance(path, str):
            return file
        folder, name = os.path.split(path)
        if name.endswith(".py") or name in self._names:
            return self._copies.get(os.path.realpath(path), file)
        if not name.endswith(".pyc"):
            return file
        # Python's and pytest's bytecode caches hold the unedited code.
        prefix = sys.pycache_prefix
        folder = folder[len(prefix) :] if prefix and folder.startswith(prefix) else os.path.dirname(folder)
        source = os.path.realpath(os.path.join(folder, name.partition(".")[0] + ".py"))
        return os.path.join(_TRIAL, "no-bytecode") if source in self._copies else file

    def install(self) -> None:
        sys.dont_write_bytecode = True
        loader = importlib.machinery.SourceFileLoader
        get_data, open_code, open_copy = loader.get_data, io.open_code, _Open(self.redirect)
        patches: list[tuple[object, str, object]] = [
            (loader, "get_data", lambda loader, path: get_data(loader, self.redirect(path))),  # imports
            (io, "open_code", lambda path: open_code(self.redirect(path))),  # runpy, so spawned children
            (io, "open", open_copy),  # pytest, through pathlib
            (getattr(sys.modules.get("pathlib"), "_NormalAccessor", None), "open", open_copy),  # Python 3.10
            (builtins, "open", open_copy),
            (sys.modules.get("tokenize"), "_builtin_open", open_copy),  # linecache, so TorchScript
        ]
        for owner, name, replacement in patches:
            if owner is not None:
                setattr(owner, name, replacement)
        if sys.argv and os.path.realpath(sys.argv[0]) in self._copies:
            _main_script().compile_in_python()


class _Open:
    """`open`, with reads redirected.

    It is an object and not a function so that, like the built-in, it is not bound when a class holds it.
    """

    def __init__(self, redirect: Callable[[Any], Any]) -> None:
        self._redirect = redirect

    def __call__(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        return _open(file if set(mode) & set("wax+") else self._redirect(file), mode, *args, **kwargs)


def _main_script() -> Any:
    """`samedevice.runtime.main_script`, without its package."""
    path = os.path.join(os.path.dirname(os.path.dirname(_HERE)), "runtime", "main_script.py")
    spec = importlib.util.spec_from_file_location("samedevice_main_script", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def pytest_runtest_logreport(report: Any) -> None:
    """Add a failed test to the trial's list."""
    if report.failed:
        with _open(os.path.join(_TRIAL, "failed-tests"), "a", encoding="utf-8") as file:
            file.write(json.dumps(report.nodeid) + "\n")


pytest_collectreport = pytest_runtest_logreport


def _join_trial() -> None:
    with _open(os.path.join(_TRIAL, "trial.json"), encoding="utf-8") as file:
        trial = json.load(file)
    if trial["copies"]:
        _Overlay(trial["copies"]).install()
    if trial["watched"]:
        probes = importlib.import_module("samedevice_probes")
        probes.install(trial["watched"], os.path.join(_TRIAL, "reached"))


sys.modules["samedevice_trial"] = sys.modules[__name__]
if os.path.isdir(_TRIAL):
    _join_trial()
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
if importlib.machinery.PathFinder.find_spec("sitecustomize"):  # the one that this file shadows
    del sys.modules["sitecustomize"]
    importlib.import_module("sitecustomize")
