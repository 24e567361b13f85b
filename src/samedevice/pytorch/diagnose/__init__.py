"""From PyTorch's error to a finding. Works alike on virtual and real GPUs.

Only tracking runs all the time. The rest is imported when something fails.
"""

import functools
import sys
from types import FrameType
from typing import Any

from samedevice.config.settings import Settings
from samedevice.model import ownership
from samedevice.model.codes import Code
from samedevice.model.findings import Finding
from samedevice.model.report import Note
from samedevice.pytorch import real_gpus
from samedevice.pytorch.diagnose import workers
from samedevice.pytorch.tracking import failed_call, watched_calls
from samedevice.runtime import stacks
from samedevice.runtime.failures import Diagnoser
from samedevice.runtime.journal import journal


def start(settings: Settings) -> Diagnoser:
    if settings.real:
        real_gpus.require_gpu()
    device_ops = journal.new_operator_counter() if settings.real else None
    watched_calls.start(functools.partial(_on_failure, settings.keep_going), device_ops)
    workers.carry_findings()
    if settings.keep_going:
        from samedevice.pytorch.keep_going import python_checks

        python_checks.install()
    return functools.partial(_diagnose, settings.keep_going)


def _on_failure(
    keep_going: bool, error: BaseException, function: int, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any] | None:
    try:
        call = failed_call.capture(error, watched_calls.functions[function], args, kwargs)
        return _handle(error, call, sys._getframe().f_back, keep_going) if call else None
    except Exception as problem:
        message = f"samedevice failed to examine a {type(error).__name__}: {problem!r}"
        journal.record_note(Note(Code.DIAGNOSIS_FAILED, message))
        return None


def _handle(
    error: BaseException, call: failed_call.Call, caller: FrameType | None, keep_going: bool
) -> tuple[Any] | None:
    if caller is None or ownership.is_ours(caller.f_code.co_filename):  # a retry, or a part of the engine
        return None
    from samedevice.pytorch.diagnose import live

    stack = live.unexpected_stack(error, caller)
    if stack and keep_going:
        from samedevice.pytorch.keep_going import carry_on

        return carry_on(error, call, stack)
    if stack:
        live.diagnose_now(error, call, stack)
    return None


def _diagnose(keep_going: bool, error: BaseException) -> Finding | None:
    from samedevice.pytorch.diagnose.finding import diagnose

    return diagnose(error, keep_going)
