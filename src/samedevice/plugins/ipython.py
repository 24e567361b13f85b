"""The IPython extension: findings are shown in their cell, and places are given as cell and line."""

import functools
import os
import sys
from types import ModuleType
from typing import Any

from samedevice import adoption, reports
from samedevice.errors import SetupError
from samedevice.findings.model import Report
from samedevice.session import embedded, failures, frames, journal, process
from samedevice.session.conclusion import conclude
from samedevice.session.run import Run

# Set for the kernel of `samedevice run notebook.ipynb`, whose findings are shown at the end.
UNATTENDED_VARIABLE = "SAMEDEVICE_UNATTENDED"


def load(shell: Any, gpus: int | None = None) -> None:
    """Start a run in this shell, unless it is part of one."""
    if process.settings:
        return
    try:
        embedded.begin(adoption.load().settings(gpus=gpus), _complain)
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
    print(f"samedevice: {error}\nThere are no virtual GPUs. Then restart the kernel.", file=sys.stderr)


class _Cells:
    def __init__(self, shell: Any) -> None:
        self._shell, self._run = shell, Run.current()
        self._unattended = bool(os.environ.pop(UNATTENDED_VARIABLE, ""))
        self._position = self._run.position()
        self._label_cells()
        shell.events.register("post_run_cell", self._after_cell)

    def _label_cells(self) -> None:
        compiler, cache = self._shell.compile, self._shell.compile.cache

        def cache_labelled(code: str, number: int = 0, *args: Any, **kwargs: Any) -> str:
            name = cache(code, number, *args, **kwargs)
            frames.cell_labels[name] = f"Cell [{number}]"
            return name

        compiler.cache = cache_labelled
        for name, number in getattr(compiler, "_filename_map", {}).items():  # the cells that have run
            frames.cell_labels[name] = f"Cell [{number}]"

    def _after_cell(self, result: Any) -> None:
        if result and not self._error_is_expected():
            failures.record(result.error_in_exec)
        if self._unattended:
            return
        position, self._position = self._position, self._run.position()
        journal.forget_repeats()
        self._show(self._run.since(position))

    def _error_is_expected(self) -> bool:
        """Whether the cell has the tag `raises-exception`."""
        return self._unattended and not self._shell.kernel.get_parent()["content"].get("stop_on_error", True)

    def _show(self, news: Report) -> None:
        assert process.settings
        if news.findings or news.limits or news.notes:
            conclude(news, adoption.policy_behind(process.settings))
            colour = not os.environ.get("NO_COLOR") and str(self._shell.colors).lower() != "nocolor"
            print(reports.render(news, colour=colour, ran=False).rstrip("\n"), file=sys.stderr, flush=True)
