"""The conditions that a loop's rounds test, wherever in the program, and the next round to change one."""

import math
import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from samedevice.quick import progressions
from samedevice.quick.progressions import Progression, Sighting

_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}

_FIRINGS = 2  # the second shows how often the branch's own counters and conditions move
_ATTEMPTS_PER_CONDITION = 3  # a number that only seemed to move steadily costs no more rounds than these
_ATTEMPTS_PER_SITE = 8  # a bound that keeps moving on, as in `step >= next_save`, is ever a new condition
_KEPT_SIGHTINGS = 24
_MOST_CONDITIONS = 2000


class Threshold(NamedTuple):
    """A test such as `epoch >= 75`."""

    site: str
    comparison: str  # with the moving number on its left
    bound: float


class Periodic(NamedTuple):
    """A test such as `step % 2000 == 0`. It *fires* when the remainder is the one that it looks for."""

    site: str
    modulus: int
    remainder: int


Condition = Threshold | Periodic


@dataclass
class Reading:
    """The values that one round gave a condition. An inner loop gives it many."""

    first: float
    last: float
    fired_at: float | None = None


class Event(NamedTuple):
    """A round that is expected to give a condition a new outcome."""

    round: int
    condition: Condition
    is_confirmed: bool


class Conditions:
    """Those of one run of one loop."""

    def __init__(self, *, is_first_run: bool) -> None:
        self._is_first_run = is_first_run
        self._readings: dict[Condition, Reading] = {}  # of the current round
        self._sightings: dict[Condition, list[Sighting]] = {}
        self._sweeps: set[Condition] = set()  # those that a round gives a whole range of values
        # Those that skipping does not bring nearer, such as one on the length of a tensor that grows.
        self._lagging: set[Condition] = set()
        self._skipped_when_seen: dict[Condition, int] = {}
        self._firings_wanted: dict[Periodic, int] = {}
        self._attempts: Counter[Condition | str] = Counter()
        self._sites: set[str] = set()
        # The latest round met a test for the first time, as after `step > 0 and`. A trend takes two.
        self.has_new_test = False

    def read(self, condition: Condition, value: float) -> None:
        reading = self._readings.get(condition)
        if reading is None:
            if len(self._readings) >= _MOST_CONDITIONS:
                return
            reading = self._readings[condition] = Reading(value, value)
        reading.last = value
        if isinstance(condition, Periodic) and value % condition.modulus == condition.remainder:
            reading.fired_at = value

    def end_round(self, round_: int, rounds_skipped: int) -> None:
        if len(self._sightings) > _MOST_CONDITIONS:  # forget those whose bounds were passing values
            self._sightings = {key: seen for key, seen in self._sightings.items() if len(seen) > 1}
            self._skipped_when_seen = {key: self._skipped_when_seen[key] for key in self._sightings}
        sites = {condition.site for condition in self._readings}
        self.has_new_test = not sites <= self._sites
        self._sites |= sites
        for condition, reading in self._readings.items():
            sightings = self._sightings.setdefault(condition, [])
            gap = rounds_skipped - self._skipped_when_seen.get(condition, rounds_skipped)
            if gap and progressions.stood_still(sightings, Sighting(round_, reading.last), gap):
                self._lagging.add(condition)
            self._skipped_when_seen[condition] = rounds_skipped
            sightings.append(Sighting(round_, reading.last))
            del sightings[_KEPT_SIGHTINGS // 2 : -_KEPT_SIGHTINGS // 2]
            if reading.first != reading.last:
                self._sweeps.add(condition)
            if isinstance(condition, Periodic):
                self._count_firing(condition, reading)
        self._readings = {}

    def _count_firing(self, condition: Periodic, reading: Reading) -> None:
        wanted = self._firings_wanted.setdefault(condition, _FIRINGS)
        # Programs often treat step zero apart, so the branch's ordinary path is still to be seen.
        if reading.fired_at is not None and (reading.fired_at or not self._is_first_run):
            self._firings_wanted[condition] = max(wanted - 1, 0)
            self._attempts[condition] = 0

    def events(self, now: int) -> Iterator[Event]:
        """For each condition that has one, its next event in round `now` or later."""
        for condition, sightings in self._sightings.items():
            if len(sightings) > 1 and self._is_worth_pursuing(condition):
                progression = progressions.fit(sightings)
                round_ = progression and self._next_round(condition, progression, now)
                if progression and round_ is not None and round_ >= now:
                    yield Event(round_, condition, progression.is_confirmed or progression.period > 1)

    def _is_worth_pursuing(self, condition: Condition) -> bool:
        if condition in self._lagging or self._attempts[condition] >= _ATTEMPTS_PER_CONDITION:
            return False
        if isinstance(condition, Periodic):
            return self._firings_wanted[condition] > 0
        return self._attempts[condition.site] < _ATTEMPTS_PER_SITE

    def _next_round(self, condition: Condition, progression: Progression, now: int) -> int | None:
        if isinstance(condition, Threshold):
            return _crossing(condition, progression)
        return _firing(condition, progression, now, is_swept=condition in self._sweeps)

    def note_visit(self, event: Event) -> None:
        """Note that the loop runs an event's round."""
        self._attempts[event.condition] += 1
        if isinstance(event.condition, Threshold):
            self._attempts[event.condition.site] += 1
            # What lies beyond it, such as an averaged model, may first be used by the next evaluation.
            for periodic, wanted in self._firings_wanted.items():
                self._firings_wanted[periodic] = max(wanted, 1)


def _crossing(condition: Threshold, progression: Progression) -> int | None:
    """The first round in which the comparison comes out the other way."""
    steps = progression.steps_to_reach(condition.bound)
    if compare := _ORDERINGS.get(condition.comparison):
        outcome = compare(progression.start.value, condition.bound)
        value = progression.value_at(progression.round_after(steps))
        if steps >= 0 and compare(value, condition.bound) == outcome:
            steps += 1  # it must pass the bound, not only meet it
    return progression.round_after(steps) if steps > 0 else None


def _firing(condition: Periodic, progression: Progression, now: int, *, is_swept: bool) -> int | None:
    """The first round from `now` on in which the remainder is the right one."""
    modulus, step = condition.modulus, progression.step
    earliest = max(-((progression.start.round - now) // progression.period), 1)  # steps
    if is_swept or not isinstance(step, int):
        before = math.floor(progression.value_at(progression.round_after(earliest - 1)))
        direction = 1 if step > 0 else -1
        distance = (direction * (condition.remainder - before) - 1) % modulus + 1
        return progression.round_after(progression.steps_to_reach(before + direction * distance))
    missing = (condition.remainder - int(progression.value_at(progression.round_after(earliest)))) % modulus
    common = math.gcd(step, modulus)
    if missing % common:
        return None
    more = missing // common * pow(step // common, -1, modulus // common) % (modulus // common)
    return progression.round_after(earliest + more)
