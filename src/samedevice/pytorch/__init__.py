"""The PyTorch engine."""

from samedevice.session.failures import Diagnoser
from samedevice.session.settings import Settings


def start(settings: Settings) -> Diagnoser:
    from samedevice.pytorch import diagnose

    if not settings.real:
        from samedevice.pytorch import engine

        engine.install(settings)
    if settings.coverage:
        from samedevice.pytorch import coverage

        coverage.start()
    return diagnose.start(settings)
