"""A run owned by the program's own process, as with `samedevice.enable()`."""

import atexit
import dataclasses
import os
import sys
from collections.abc import Callable

from samedevice import config
from samedevice.config.settings import Settings
from samedevice.errors import SetupError
from samedevice.plugins import startup
from samedevice.runner.run_folder import Run
from samedevice.runtime import exit_hooks, journal


def begin(settings: Settings, on_error: Callable[[SetupError], None]) -> Run:
    """Start a run in this process, which its children inherit. Its folder goes when the process ends."""
    run = Run.create()
    _at_exit(run.remove)
    os.environ.update(run.environment(settings, os.environ))
    journal.enter_test(None)
    startup.join(run.folder, settings, on_error)
    return run


def end_on(error: SetupError) -> None:
    """End the process that owns the run, because an engine cannot start."""
    print(f"samedevice: {error}", file=sys.stderr)
    Run.current().remove()
    startup.abort()


def enable(gpus: int) -> None:
    Settings(gpus=gpus)  # checks it
    if startup.settings:
        if gpus > startup.settings.gpus and not startup.settings.real:
            startup.change_settings(dataclasses.replace(startup.settings, gpus=gpus))
    elif shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
        from samedevice.plugins import ipython

        ipython.load(shell, gpus)
    else:
        policy = config.load()
        # The status is the program's own, so only by stopping it can a finding fail it.
        run = begin(policy.settings(gpus=gpus, keep_going=False), end_on)
        _at_exit(lambda: _conclude(run, policy))


def _at_exit(action: Callable[[], None]) -> None:
    owner = os.getpid()  # a forked child inherits the handlers
    atexit.register(lambda: action() if os.getpid() == owner else None)


def _conclude(run: Run, policy: config.Policy) -> None:
    from samedevice import reports
    from samedevice.runner.conclusion import conclude

    exit_hooks.record_last_error()
    for message in run.setup_errors():
        print(f"samedevice: {message}", file=sys.stderr)
    reports.show(conclude(run.report(program_exit=None), policy))
