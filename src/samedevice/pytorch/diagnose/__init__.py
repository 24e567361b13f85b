"""From PyTorch's error to a finding. Works alike on virtual and real GPUs."""

import re

from samedevice.findings.model import Error, Finding
from samedevice.session import frames
from samedevice.session.failures import Diagnoser
from samedevice.session.settings import Settings


def start(settings: Settings) -> Diagnoser:
    return _diagnose


def _diagnose(error: BaseException) -> Finding | None:
    if not re.search("device|cuda", str(error), re.IGNORECASE):
        return None
    stack = frames.traceback_stack(error.__traceback__)
    return Finding("device-mismatch", str(error), stack, Error(type(error).__name__, str(error)))
