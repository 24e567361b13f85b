"""The PyTorch engine."""

from samedevice.session.failures import Diagnoser
from samedevice.session.settings import Settings


def start(settings: Settings) -> Diagnoser:
    from samedevice.pytorch import diagnose

    if settings.coverage:
        from samedevice.pytorch import coverage

        coverage.start()
    return diagnose.start(settings)
