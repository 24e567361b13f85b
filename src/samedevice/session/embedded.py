"""A run owned by the program's own process, as with `samedevice.enable()`."""

import atexit
import os

from samedevice.errors import SetupError
from samedevice.session import failures, process
from samedevice.session.run import Run
from samedevice.session.settings import Settings


def begin(settings: Settings) -> Run:
    """Start a run in this process, which its children inherit. The caller reports it and removes it."""
    run = Run.create(settings)
    try:
        process.join(run.folder, owner=True)
    except SetupError:
        process.settings = None
        run.remove()
        raise
    os.environ.update(run.environment())
    return run


def enable(gpus: int) -> None:
    settings = Settings(gpus=gpus)
    if process.settings is None:
        atexit.register(_conclude, begin(settings), os.getpid())
    elif process.settings.gpus < gpus and not process.settings.real:
        raise SetupError(
            f"samedevice is already on with {process.settings.gpus} GPU(s): start it with {gpus}"
        )


def _conclude(run: Run, owner: int) -> None:
    if os.getpid() != owner:
        return
    from samedevice import reports

    with run:
        failures.record_last_error()
        reports.show(run.report(program_exit=None))
