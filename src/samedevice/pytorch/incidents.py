"""Explaining the errors that we raise, if they come to end something.

They are known by their text, since DataParallel and TorchScript pass on nothing else.
"""

from collections import deque
from collections.abc import Callable

from samedevice.model.findings import Error, Finding
from samedevice.runtime import stacks

Explainer = Callable[[BaseException], Finding]

_recent: deque[tuple[str, Explainer]] = deque(maxlen=64)


def remember(error: Exception, explain: Explainer) -> Exception:
    _recent.appendleft((str(error), explain))
    return error


def diagnose(error: BaseException) -> Finding | None:
    for text, explain in tuple(_recent):
        if isinstance(error, RuntimeError) and text in str(error):
            finding = explain(error)
            # The stack at the raise lacks the callers in other threads, such as that of `backward`.
            callers = stacks.traceback_places(error)
            if not set(callers) & set(finding.stack):
                finding.stack = [*callers, *finding.stack]
            finding.error = Error(type(error).__name__, str(error))
            return finding
    return None
