"""Telling a program that only asks whether it has a library from one that cannot do without it."""

import sys

from samedevice.model.codes import Code
from samedevice.model.libraries import Library
from samedevice.model.report import Note
from samedevice.runtime import stacks
from samedevice.runtime.journal import journal


def would_survive(error: Exception) -> bool:
    """Whether the program would catch the error if it were raised now, and then carry on.

    A handler that only turns the error into an exit status has no other way to go.
    """
    from samedevice.runtime import caught_errors, expectations  # they read source, which is slow to import

    frames = stacks.frames_around(sys._getframe())
    # Python's own handlers pass an import's error on. Those of a test runner are none of the program's.
    frames = [
        frame for frame in frames if not frame.position.code.co_filename.startswith("<frozen importlib")
    ]
    frames = stacks.from_first_user(frames) or frames
    return expectations.find(error, frames) is not None and caught_errors.outlook(error, frames) is None


def note_withheld(library: Library) -> None:
    """Say that the code which the user keeps for this library has not been checked."""
    message = (
        f"the program can do without {library.name}, and was told that it is missing; "
        f"to check the code that uses it, add `--supply {library.name}`"
    )
    journal.record_note(Note(Code.PLAIN_PATH, message, stacks.current_user_place()))
