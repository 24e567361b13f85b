"""Errors from code that went around the virtual GPU to reach real CUDA. They are limits, not findings."""

from samedevice.model.places import innermost_user
from samedevice.model.report import Limit
from samedevice.pytorch import messages
from samedevice.runtime import stacks
from samedevice.runtime.journal import journal

_QUOTED_CHARACTERS = 120


def record_if_needed(error: BaseException) -> bool:
    """Record the limit if the error says that real CUDA is missing, and return whether it does."""
    message = str(error)
    if not messages.needs_real_cuda(message):
        return False
    stack = stacks.traceback_places(error)
    caller = f", which `{stack[-1].function}` in {stack[-1].file} calls directly" if stack else ""
    quoted = message.strip().splitlines()[0][:_QUOTED_CHARACTERS]
    journal.record_limit(Limit(f"real CUDA{caller} ({quoted})", innermost_user(stack)))
    return True
