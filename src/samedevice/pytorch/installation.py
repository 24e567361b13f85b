"""Putting every part in place, from the lowest to the highest.

Only the virtual GPUs and tracking run all the time. Diagnosis is imported when something first goes wrong.
"""

import functools
from types import FrameType
from typing import Any

from samedevice.config.settings import Settings
from samedevice.model.cards import PYTORCH_DEFAULT
from samedevice.model.findings import Finding
from samedevice.pytorch import gpu, incidents, real_gpus
from samedevice.pytorch.diagnose import workers
from samedevice.pytorch.tracking.failed_call import FailedCall
from samedevice.runtime import debug
from samedevice.runtime.failures import Diagnoser
from samedevice.runtime.journal import journal


def install(settings: Settings) -> Diagnoser:
    if settings.real:
        real_gpus.require_gpu()
    else:
        _install_virtual_gpus(settings)
    if settings.coverage:
        from samedevice.pytorch.observe import coverage

        coverage.start()
    _install_diagnosis(settings)
    return functools.partial(_diagnose, settings)


def _install_virtual_gpus(settings: Settings) -> None:
    gpu.use(settings.card_or(PYTORCH_DEFAULT))
    debug.say("engine", f"torch gets {gpu.card()}")
    if gpu.is_apples():
        from samedevice.pytorch.mps import installation as mps

        mps.install()
    else:
        from samedevice.pytorch.cuda import installation as cuda

        cuda.install(settings)
    from samedevice.pytorch.observe import installation as observers

    observers.install(settings)
    if settings.quick:
        from samedevice.pytorch.quick import installation as quick

        quick.install()


def _install_diagnosis(settings: Settings) -> None:
    from samedevice.pytorch.tracking import returned_gradients, switches, watched_calls

    # The virtual GPU counts its own operators.
    operator_counter = journal.new_operator_counter() if settings.real else None
    handler: watched_calls.FailureHandler = _carry_on if settings.keep_going else _diagnose_early
    if settings.lift:
        from samedevice.pytorch.lift import installation as lift

        handler = lift.install(settings, handler)
    watched_calls.start(handler, operator_counter)
    watched_calls.on_raising.add(_remember_in_case_it_is_caught)
    incidents.on_silent.add(_record_incident)
    switches.install()
    workers.carry_findings()
    if settings.keep_going:
        from samedevice.pytorch.keep_going import backward_pass, graphs, python_checks

        python_checks.install()
        backward_pass.install()
        graphs.install()
        returned_gradients.watch(backward_pass.move_gradient)
    else:
        returned_gradients.watch(None)
    workers.watch_data_parallel(functools.partial(_examine_replicas, settings))


def _diagnose(settings: Settings, error: BaseException) -> Finding | None:
    from samedevice.pytorch.diagnose import entry

    finding = entry.diagnose(error, virtual=not settings.real)
    if finding and settings.keep_going:
        from samedevice.pytorch.keep_going import stops

        finding.remarks.append(stops.remark_on(error, finding))
    return finding


def _diagnose_early(error: BaseException, call: FailedCall, caller: FrameType) -> None:
    from samedevice.pytorch.diagnose import entry

    entry.diagnose_early(error, call, caller)


def _remember_in_case_it_is_caught(error: BaseException, caller: FrameType) -> None:
    from samedevice.pytorch.diagnose import entry

    entry.remember_in_case_it_is_caught(error, caller)


def _carry_on(error: BaseException, call: FailedCall, caller: FrameType) -> tuple[Any] | None:
    from samedevice.pytorch.keep_going import calls

    return calls.carry_on(error, call, caller)


def _examine_replicas(
    settings: Settings, error: Exception, call: workers.ParallelCall, caller: FrameType
) -> tuple[Any] | None:
    from samedevice.pytorch.diagnose import replicas
    from samedevice.pytorch.keep_going.tally import Tally

    examined = replicas.examine(error, call, caller)
    if examined and examined.result and settings.keep_going:
        Tally(examined.diagnosis).add()
        return examined.result
    if examined:
        workers.attach(error, examined.diagnosis.finding)
    return None


def _record_incident(incident: incidents.Silent) -> None:
    from samedevice.pytorch.diagnose import entry

    entry.record_incident(incident)
