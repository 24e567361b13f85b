"""A run that is owned by the program's own process, and not by `samedevice run`."""

import atexit
import dataclasses
import os
import sys
from collections.abc import Callable
from typing import Any

from samedevice.config import values
from samedevice.config.project import Project
from samedevice.config.settings import Settings
from samedevice.errors import SetupError
from samedevice.plugins import startup
from samedevice.runner.run_folder import RunFolder
from samedevice.runtime import exit_hooks
from samedevice.runtime.journal import journal
from samedevice.runtime.membership import membership


def begin(settings: Settings, on_error: startup.SetupErrorHandler) -> RunFolder:
    """Start a run in this process, which its children inherit. Its folder goes when the process ends."""
    # A quick run must be launched: here, nothing would hold back its checkpoints of placeholders.
    settings = dataclasses.replace(settings, quick=False)
    startup.require_one_card(settings)
    folder = RunFolder.create()
    _at_exit(folder.remove)
    os.environ.update(folder.environment(settings, os.environ))
    journal.enter_test(None)
    startup.join(folder.path, settings, on_error)
    return folder


def end_on(error: SetupError) -> None:
    """End the process that owns the run, because an engine cannot start."""
    print(f"samedevice: {error}", file=sys.stderr)
    RunFolder.current().remove()
    startup.abort()


def enable(gpus: int, card: str | None) -> None:
    """`samedevice.enable`."""
    Settings(gpus=gpus)  # checks the number
    cards = None if card is None else values.card_names(card)
    if membership.joined:
        if cards and not (membership.settings.card or membership.settings.real):
            raise SetupError(
                "this run has begun with the default card, so it is too late to choose another: use --card, "
                "or in a notebook call `enable` in place of `%load_ext`"
            )
        if gpus > membership.settings.gpus and not membership.settings.real:
            startup.change_settings(dataclasses.replace(membership.settings, gpus=gpus))
    elif shell := _running_ipython():
        enable_in_ipython(shell, gpus, cards)
    else:
        project = Project.load()
        # The status is the program's own, so only by stopping it can a finding fail it.
        folder = begin(project.settings(gpus=gpus, card=cards, keep_going=False), end_on)
        _at_exit(lambda: _conclude(folder, project))


def enable_in_ipython(shell: Any, gpus: int | None = None, cards: list[str] | None = None) -> None:
    """`%load_ext samedevice`: start a run in this shell, unless it is part of one."""
    from IPython.core.error import UsageError  # shown without a traceback

    from samedevice.plugins import ipython

    if membership.joined:
        return
    try:
        begin(Project.load().settings(gpus=gpus, card=cards), _warn_in_kernel)
    except SetupError as error:
        raise UsageError(f"samedevice: {error}") from None
    ipython.follow(shell)


def _running_ipython() -> Any:
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_shell() if get_shell else None


def _warn_in_kernel(error: SetupError) -> None:
    """Say that an engine cannot start. Ending the kernel would lose the user's work."""
    advice = "This kernel has no virtual GPUs: mend that, and restart it."
    print(f"samedevice: {error}\n{advice}", file=sys.stderr)


def _at_exit(action: Callable[[], None]) -> None:
    owner = os.getpid()  # a forked child inherits the handlers
    atexit.register(lambda: action() if os.getpid() == owner else None)


def _conclude(folder: RunFolder, project: Project) -> None:
    from samedevice import reports
    from samedevice.runner.conclusion import conclude

    exit_hooks.record_last_error()
    for message in folder.setup_errors():
        print(f"samedevice: {message}", file=sys.stderr)
    reports.show(conclude(folder.report(program_exit=None), project), quiet=membership.settings.quiet)
