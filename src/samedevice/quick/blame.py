"""Errors that are no finding, and that a skipped round or a placeholder may have caused."""

from samedevice.errors import CannotSimulate
from samedevice.model import codec, shortening
from samedevice.model.places import innermost_user
from samedevice.model.report import Limit
from samedevice.quick import activity, record
from samedevice.runtime import failures, stacks
from samedevice.runtime.journal import journal

_NEVER_OURS = (ImportError, SyntaxError, KeyboardInterrupt, CannotSimulate)
_LONGEST_MESSAGE = 160


def install() -> None:
    failures.on_unexplained.add(_consider)


def _consider(error: BaseException) -> None:
    if any(isinstance(link, _NEVER_OURS) for link in failures.chain(error)):
        return
    if record.shortened_loops():
        cause = "a skipped round or a placeholder"
        advice = f"Mark a loop whose rounds are all needed with `{shortening.EVERY_ROUND_COMMENT}`, or run"
    elif activity.framework.has_revealed_placeholders() and not isinstance(error, OSError):
        cause, advice = "a placeholder", "Run"
    else:
        return
    message = failures.message_of(error).strip().partition("\n")[0][:_LONGEST_MESSAGE]
    failure = f"{type(error).__name__}: {message}".removesuffix(": ")
    needed = (
        f"the rest of this job with --quick: {cause} may be why it failed ({failure}). "
        f"{advice} a small job without --quick"
    )
    limit = Limit(needed, innermost_user(stacks.traceback_places(error)))
    journal.record_section(shortening.FAILURES_SECTION, codec.encode(limit))
