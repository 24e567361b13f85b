"""Putting every part in place, from the lowest to the highest."""

from samedevice.config.settings import Settings
from samedevice.runtime.failures import Diagnoser


def install(settings: Settings) -> Diagnoser:
    if not settings.real:
        from samedevice.pytorch.cuda import installation

        installation.install(settings)
    if settings.coverage:
        from samedevice.pytorch.observe import coverage

        coverage.start()
    from samedevice.pytorch import diagnose
    from samedevice.pytorch.diagnose import real_cuda_errors

    diagnoser = diagnose.start(settings)
    return diagnoser if settings.real else real_cuda_errors.as_limits(diagnoser)
