"""The TensorFlow engine."""

from samedevice.session.failures import Diagnoser
from samedevice.session.settings import Settings


def start(settings: Settings) -> Diagnoser:
    return lambda error: None
