"""Turning on the observers that a run on virtual GPUs asks for."""

from samedevice.config.settings import Settings
from samedevice.pytorch.observe import (
    graph_inputs,
    memory_by_line,
    overflows,
    races,
    shortages,
    stale_optimizers,
)


def install(settings: Settings) -> None:
    for observer in (graph_inputs, races, shortages, stale_optimizers):
        observer.install()
    overflows.install(quick=settings.quick)
    if settings.memory or settings.profile:
        memory_by_line.install()
    if settings.profile:
        from samedevice.pytorch.observe import profile

        profile.install()
