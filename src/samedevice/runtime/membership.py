"""Which run this process belongs to, if any. pytest imports this in every session, so it stays light."""

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path

from samedevice.config.settings import Settings
from samedevice.errors import SetupError

Uncaptured = Callable[[], contextlib.AbstractContextManager[object]]


class Membership:
    """A process joins one run at most, and stays in it."""

    def __init__(self) -> None:
        self._folder: Path | None = None
        self._settings = Settings()
        self._engine_started = False
        self._uncaptured: Uncaptured = contextlib.nullcontext

    @property
    def joined(self) -> bool:
        return self._folder is not None

    @property
    def folder(self) -> Path:
        """The run's private folder."""
        assert self._folder, "this process belongs to no run"
        return self._folder

    @property
    def settings(self) -> Settings:
        return self._settings

    def join(self, folder: Path, settings: Settings) -> None:
        self._folder, self._settings = folder, settings

    def change_settings(self, wanted: Settings) -> None:
        """Take what the program asks for. Raises `SetupError` once an engine has started with the old."""
        if wanted != self._settings and self._engine_started:
            old, new = dataclasses.asdict(self._settings), dataclasses.asdict(wanted)
            changes = [f"{name}={value}" for name, value in new.items() if value != old[name]]
            raise SetupError(
                f"the virtual GPUs have already started, so it is too late for {', '.join(changes)}: "
                "ask before the framework is imported, or on the command line"
            )
        self._settings = wanted

    def show_output_through(self, uncaptured: Uncaptured) -> None:
        """For a host that captures output: `uncaptured` lets a build's progress and errors through."""
        self._uncaptured = uncaptured

    def starting_engine(self) -> contextlib.AbstractContextManager[object]:
        """Fix the settings, and return the context in which an engine is to start."""
        self._engine_started = True
        return self._uncaptured()


membership = Membership()
