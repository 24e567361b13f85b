"""How a number changes from round to round, learnt from the rounds in which it was seen."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple


class Sighting(NamedTuple):
    round: int
    value: float


class Progression(NamedTuple):
    """A number that changes by `step` once in every `period` rounds. It did so at `start`."""

    start: Sighting
    step: float
    period: int
    is_confirmed: bool = True  # by a later sighting than those that it was drawn through

    def value_at(self, round_: int) -> float:
        return self.start.value + self.step * ((round_ - self.start.round) // self.period)

    def round_after(self, steps: int) -> int:
        return self.start.round + steps * self.period

    def steps_to_reach(self, value: float) -> int:
        """After how many steps it is first at `value`, or past it."""
        if isinstance(value, int) and isinstance(self.step, int):
            return int(-((self.start.value - value) // self.step))
        return math.ceil((value - self.start.value) / self.step - 1e-9)

    def explains(self, sighting: Sighting) -> bool:
        return math.isclose(self.value_at(sighting.round), sighting.value, rel_tol=1e-9)


def fit(sightings: Sequence[Sighting]) -> Progression | None:
    """The progression that the sightings follow, if they follow one. It starts at their latest step."""
    changes = [after for before, after in itertools.pairwise(sightings) if after.value != before.value]
    if len(changes) == len(sightings) - 1:
        changes = list(sightings)  # it never stood still, so it had only just come to its first value
    for first, second in itertools.pairwise(changes):
        later = [sighting for sighting in sightings if sighting.round > second.round]
        drawn = Progression(second, second.value - first.value, second.round - first.round)
        if (later or first is changes[0]) and all(map(drawn.explains, later)):
            latest = drawn.round_after((sightings[-1].round - second.round) // drawn.period)
            return drawn._replace(start=Sighting(latest, sightings[-1].value), is_confirmed=bool(later))
    return _rough_fit(changes)


def stood_still(earlier: Sequence[Sighting], latest: Sighting, skipped: int) -> bool:
    """Whether a number that moved steadily is where it would be if the `skipped` rounds did not exist."""
    progression = fit(earlier) if len(earlier) > 1 else None
    if not (progression and progression.is_confirmed) or progression.explains(latest):
        return False
    return progression.explains(latest._replace(round=latest.round - skipped))


def _rough_fit(changes: Sequence[Sighting]) -> Progression | None:
    """A straight line for a count that moves one way by uneven steps, as one of tokens does."""
    rises = {after.value > before.value for before, after in itertools.pairwise(changes)}
    if len(rises) != 1 or not all(isinstance(change.value, int) for change in changes):
        return None
    first, last = changes[0], changes[-1]
    return Progression(last, (last.value - first.value) / (last.round - first.round), period=1)
