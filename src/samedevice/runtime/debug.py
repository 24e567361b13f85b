"""`SAMEDEVICE_DEBUG`: saying what samedevice does inside a process, and why."""

import contextlib
import os

from samedevice import variables

# Read once, since programs and their tests clear the environment.
_SETTING = os.environ.get(variables.DEBUG, "")
ENABLED = _SETTING not in ("", "0")

_STANDARD_ERROR = 2


def say(topic: str, text: str) -> None:
    """Print a line of debug output, if that is on. With an absolute path as the setting, add it there."""
    if not ENABLED:
        return
    lines = "".join(f"samedevice[{os.getpid()}] {topic}: {line}\n" for line in text.splitlines())
    # Not `sys.stderr`, which the program may have replaced, or may read.
    destination = _SETTING if os.path.isabs(_SETTING) else _STANDARD_ERROR
    with (
        contextlib.suppress(OSError),  # there is nowhere left to say so
        open(destination, "ab", closefd=isinstance(destination, str)) as output,
    ):
        output.write(lines.encode(errors="backslashreplace"))


def show_error(doing: str, error: BaseException) -> None:
    """Print the traceback of an error that is about to be dropped. `doing` completes "failed to"."""
    if ENABLED:
        import traceback

        say("error", f"failed to {doing}\n" + "".join(traceback.format_exception(error)))
