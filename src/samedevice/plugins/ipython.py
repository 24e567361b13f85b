"""The IPython extension: findings are shown in their cell, and places are given as cell and line."""

import functools
import json
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from samedevice import config, reports
from samedevice.errors import SetupError
from samedevice.model.findings import Report
from samedevice.plugins import embedded, startup
from samedevice.runner.conclusion import conclude
from samedevice.runner.run_folder import Run
from samedevice.runtime import failures, journal, stacks

# Set for the kernel of `samedevice run notebook.ipynb`, whose findings are shown at the end. It names a
# JSON file that describes the running cell.
CELL_VARIABLE = "SAMEDEVICE_CELL"


def load(shell: Any, gpus: int | None = None) -> None:
    """Start a run in this shell, unless it is part of one."""
    if startup.settings:
        return
    try:
        embedded.begin(config.load().settings(gpus=gpus), _complain)
    except SetupError as error:
        from IPython.core.error import UsageError  # shown without a traceback

        raise UsageError(f"samedevice: {error}") from None
    _Cells(shell)


def attach(interactiveshell: ModuleType) -> None:
    """Follow the shells that start in a process that is part of a run."""
    construct = interactiveshell.InteractiveShell.__init__

    @functools.wraps(construct)
    def construct_followed(shell: Any, *args: Any, **kwargs: Any) -> None:
        construct(shell, *args, **kwargs)
        _Cells(shell)

    interactiveshell.InteractiveShell.__init__ = construct_followed


def _complain(error: SetupError) -> None:
    """Ending the kernel would lose the user's work."""
    print(
        f"samedevice: {error}\nThis kernel has no virtual GPUs: mend that, and restart it.", file=sys.stderr
    )


class _Cells:
    def __init__(self, shell: Any) -> None:
        self._shell, self._run = shell, Run.current()
        self._cell_file = os.environ.pop(CELL_VARIABLE, None)
        self._position = self._run.position()
        self._label_cells()
        shell.events.register("post_run_cell", self._after_cell)

    def _label_cells(self) -> None:
        compiler, cache = self._shell.compile, self._shell.compile.cache

        def cache_labelled(code: str, number: int = 0, *args: Any, **kwargs: Any) -> str:
            name = cache(code, number, *args, **kwargs)
            stacks.cell_labels[name] = self._running_cell().get("label", f"Cell [{number}]")
            return name

        compiler.cache = cache_labelled
        for name, number in getattr(compiler, "_filename_map", {}).items():  # the cells that have run
            stacks.cell_labels[name] = f"Cell [{number}]"

    def _after_cell(self, result: Any) -> None:
        if result and not self._running_cell().get("expects_error"):
            failures.record(result.error_in_exec)
        if self._cell_file:
            return
        position, self._position = self._position, self._run.position()
        journal.forget_repeats()
        self._show(self._run.since(position))

    def _running_cell(self) -> dict[str, Any]:
        return json.loads(Path(self._cell_file).read_text()) if self._cell_file else {}

    def _show(self, news: Report) -> None:
        assert startup.settings
        if news.findings or news.limits or news.notes:
            conclude(news, config.policy_behind(startup.settings))
            colour = not os.environ.get("NO_COLOR") and str(self._shell.colors).lower() != "nocolor"
            print(reports.render(news, colour=colour, ran=False).rstrip("\n"), file=sys.stderr, flush=True)
