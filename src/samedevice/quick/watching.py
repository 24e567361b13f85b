"""The loops that are watching their rounds on each thread, and telling them what a round does."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

from samedevice.quick import activity
from samedevice.quick.conditions import Condition, Conditions
from samedevice.quick.tallies import Tallies
from samedevice.quick.variables import Variable


@dataclass(eq=False)
class Watcher:
    """What one run of one loop has learnt."""

    conditions: Conditions
    tallies: Tallies
    # By their ids, those that the current round has called, and has stepped.
    models: set[int] = field(default_factory=set)
    optimizers: set[int] = field(default_factory=set)
    has_skipped: bool = False


class _Thread(threading.local):
    def __init__(self) -> None:
        self.watchers: list[Watcher] = []  # of the outermost loop first


thread = _Thread()


def note_condition(condition: Condition, value: float) -> None:
    for watcher in thread.watchers:
        watcher.conditions.read(condition, value)


def note_variables(variables: Iterable[Variable | None]) -> None:
    """Note variables that are about to be added to."""
    for variable in filter(None, variables):
        for watcher in thread.watchers:
            watcher.tallies.note(variable)


def note_model(model: object) -> None:
    for watcher in thread.watchers:
        watcher.models.add(id(model))


def note_optimizer(optimizer: object) -> None:
    for watcher in thread.watchers:
        watcher.optimizers.add(id(optimizer))


def note_filled(container: object) -> None:
    """Note that a round writes its own part of something. If rounds were skipped, their parts are missing."""
    if any(watcher.has_skipped for watcher in thread.watchers):
        activity.framework.mark_incomplete(container)
