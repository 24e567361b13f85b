"""Starting a command inside a run, and waiting for it."""

import os
import signal
import subprocess
from collections.abc import Sequence
from typing import Any

from samedevice.errors import SetupError
from samedevice.findings.model import Report
from samedevice.session.run import Run
from samedevice.session.settings import Settings

_FORWARDED = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def launch(command: Sequence[str], settings: Settings, **options: Any) -> tuple[Report, list[str]]:
    """Run `command`, and return its report and its set-up errors. `options` are those of `Popen`.

    If a signal ended the command, `program_exit` is minus its number.
    """
    with Run.create(settings) as run:
        environment = run.environment(options.pop("env", os.environ))
        try:
            child = subprocess.Popen(command, env=environment, close_fds=False, **options)
        except OSError as error:
            raise SetupError(f"cannot run {command[0]}: {error.strerror}") from None
        return run.report(_wait_forwarding_signals(child)), run.setup_errors()


def _wait_forwarding_signals(child: "subprocess.Popen[bytes]") -> int:
    def forward(number: int, _frame: object) -> None:
        if number not in (signal.SIGINT, signal.SIGQUIT) or not _in_terminal_foreground():
            child.send_signal(number)

    numbers = [getattr(signal, name) for name in _FORWARDED]
    previous = {number: signal.signal(number, forward) for number in numbers}
    try:
        return child.wait()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _in_terminal_foreground() -> bool:
    """If so, Ctrl-C has already reached the child."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
