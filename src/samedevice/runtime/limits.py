"""Saying that the program needs something that cannot be simulated."""

from collections.abc import Callable
from typing import NoReturn

from samedevice.errors import CannotSimulate
from samedevice.model.report import Limit
from samedevice.runtime import stacks
from samedevice.runtime.attachments import Attachment
from samedevice.runtime.journal import journal

_NEEDED: Attachment[str] = Attachment("needed", travels=True)


def sentence(needed: str) -> str:
    return f"samedevice cannot simulate {needed}"


def cannot_simulate(needed: str) -> CannotSimulate:
    """The exception to raise for a limit of ours. It is recorded now, since the program may catch it."""
    journal.record_limit(Limit(needed, stacks.current_user_place()))
    error = CannotSimulate(sentence(needed))
    _NEEDED.put(error, needed)
    return error


def declining(needed: str) -> Callable[..., NoReturn]:
    """A function that takes any arguments, and raises the limit."""

    def decline(*_args: object, **_kwargs: object) -> NoReturn:
        raise cannot_simulate(needed)

    return decline


def needed_by(error: CannotSimulate) -> str:
    """What could not be simulated. An error that a worker passed on as text has only that text."""
    return _NEEDED.of(error) or str(error)
