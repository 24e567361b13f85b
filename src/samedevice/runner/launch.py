"""Starting a command inside a run, and waiting for it."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from samedevice.config.settings import Settings
from samedevice.errors import SetupError
from samedevice.runner.run_folder import RunFolder

if TYPE_CHECKING:
    from samedevice.runner.scratch.file_system import ScratchFileSystem

_FORWARDED = ("INT", "QUIT", "TERM", "HUP", "USR1", "USR2")

# An idle member of our process group. A signal that ends it went to the whole group, as Ctrl-C does, and
# so the program has it already. Its input ends only if we are killed outright: it then clears up for us.
_WITNESS = f'trap exit {" ".join(_FORWARDED)}; read -r _; kill -KILL "$1"; shift; rm -rf -- "$@"'
_WITNESS_SECONDS = 0.25


def launch(
    command: Sequence[str], settings: Settings, run: RunFolder, scratch: "ScratchFileSystem | None" = None
) -> int:
    """Run `command`, and return its exit status. If a signal ended it, that is minus the signal's number."""
    command = scratch.command(command) if scratch else command
    try:
        child = subprocess.Popen(command, env=run.environment(settings, os.environ), close_fds=False)
    except OSError as error:
        raise SetupError(f"cannot run {command[0]}: {error.strerror}") from None
    folders = [run.path, *(scratch.folders if scratch else ())]
    with _forwarding_signals(child, (scratch or child).send_signal, folders):
        return child.wait()


@contextlib.contextmanager
def _forwarding_signals(
    child: "subprocess.Popen[bytes]", send_signal: Callable[[int], None], folders: list[Path]
) -> Iterator[None]:
    """Pass signals on, so that the program gets each once, be it sent to us alone or to our group."""

    def add_witness() -> None:
        command = ["/bin/sh", "-c", _WITNESS, "samedevice", str(child.pid), *map(str, folders)]
        quiet = subprocess.DEVNULL
        witnesses.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet))

    def forward(number: int, _frame: object) -> None:
        try:
            witnesses[-1].wait(_WITNESS_SECONDS)
        except subprocess.TimeoutExpired:
            send_signal(number)
        else:
            add_witness()

    witnesses: list[subprocess.Popen[bytes]] = []
    add_witness()
    names = _FORWARDED if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, f"SIG{name}") for name in names]
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, forward) for number in heeded}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        for witness in witnesses:
            with witness:
                witness.kill()
