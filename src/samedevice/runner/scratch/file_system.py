"""A scratch file system, from its making to its removal."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from samedevice.errors import SetupError
from samedevice.runner import temporary
from samedevice.runner.scratch import caches, linux, plan
from samedevice.runner.scratch.plan import Plan, Refusal

_SUPERVISOR = Path(__file__).with_name("start_supervisor.py")
_SHARED_MEMORY = "/dev/shm"


class ScratchFileSystem:
    """It serves one command, which starts from the user's files as they are."""

    def __init__(self, layout: Plan) -> None:
        self._layout = layout

    @property
    def folders(self) -> list[Path]:
        """Those that hold what the command writes."""
        return list(map(Path, self._layout.scratch))

    def command(self, words: Sequence[str]) -> list[str]:
        """A command that runs `words` here, and ends as they do. It ignores signals: see `send_signal`."""
        return [sys.executable, "-S", str(_SUPERVISOR), self._layout.folder, *words]

    def send_signal(self, number: int) -> None:
        """Send a signal to the program that the command runs. One sent to its group gets there too."""
        with contextlib.suppress(ProcessLookupError):
            if process := plan.program(self._layout.folder):
                os.kill(process, number)

    def refusals(self) -> list[Refusal]:
        """The writes that were refused. Raises `SetupError` if the command could not be run to its end."""
        try:
            if message := plan.failure(self._layout.folder):
                raise SetupError(message)
            return plan.refusals(self._layout.folder)
        except (OSError, ValueError):
            raise SetupError(temporary.damaged(self._layout.folder)) from None


@contextlib.contextmanager
def create(run_folder: Path, *, is_quick: bool = False) -> Iterator[ScratchFileSystem]:
    """Only the caches and the run's own folder are really written. All else is gone after the block.

    A quick run shares no cache of results, where a later run would find its placeholders.
    """
    if not linux.processor():
        raise SetupError(plan.unavailable("that takes Linux on x86-64 or ARM64"))
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(temporary.folder())
        memory_folder = None
        if os.access(_SHARED_MEMORY, os.W_OK):
            memory_folder = str(stack.enter_context(temporary.folder(_SHARED_MEMORY)))
        shared = caches.shared_folders(with_results=not is_quick)
        usable_caches = [cache for cache in shared if caches.hold(cache, stack)]
        layout = Plan(str(folder), memory_folder, str(run_folder.resolve()), list(map(str, usable_caches)))
        with temporary.explaining_failure():
            plan.save(layout)
        yield ScratchFileSystem(layout)
