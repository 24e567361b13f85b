"""The counters that a loop's rounds move on, and the lists that they add to.

When rounds are skipped, a counter moves on as far as they would have moved it, and a list gets copies of its
latest items. So the program finds one loss for each epoch, and a step counter that agrees with its scheduler.
"""

from collections import deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import islice

from samedevice.quick import activity
from samedevice.quick.variables import Variable

_MOST_TALLIES = 2000
_MOST_ADDED_ITEMS = 2**23  # to one list at once: 64 MiB


@dataclass
class _Tally:
    variable: Variable
    before: int | None  # as the current round began, or when the round first came to it
    step: int = 0  # its latest change
    changed_in: int | None = None  # the round of that change
    period: int | None = None  # the rounds from one change to the next
    is_steady: bool = False  # its last two changes were the same
    goes_both_ways: bool = False  # the program resets it, so there is no telling where it would be

    def observe(self, round_: int, change: int) -> None:
        if not change:
            if self._changes_before(round_ + 1):
                self.changed_in = self.period = None
            return
        self.goes_both_ways |= change * self.step < 0
        self.period = None if self.changed_in is None else round_ - self.changed_in
        self.is_steady, self.step, self.changed_in = change == self.step, change, round_

    def _changes_before(self, round_: int) -> int:
        if self.period is None or self.changed_in is None or self.goes_both_ways:
            return 0
        return (round_ - 1 - self.changed_in) // self.period

    def skip_to(self, round_: int) -> int:
        """How many changes the skipped rounds would have made."""
        changes = self._changes_before(round_)
        if self.changed_in is not None and self.period is not None:
            self.changed_in += changes * self.period
        return changes


def _measure(variable: Variable) -> int | None:
    """A counter's value, or the size of a collection or a tensor."""
    value = variable.get()
    if type(value) is int:
        return value if variable.may_count else None
    for kind in (list, deque, dict, set):
        if issubclass(type(value), kind):
            return kind.__len__(value)
    return activity.framework.extent(value)


class Tallies:
    """Those of one run of one loop."""

    def __init__(self, own_variables: Iterable[Variable]) -> None:
        self._own_variables = list(own_variables)
        self._tallies: dict[Hashable, _Tally] = {}

    def note(self, variable: Variable) -> None:
        """Watch a variable that is about to change."""
        for each in (variable, *variable.entries()):
            known = self._tallies.get(each.identity)
            if known and known.variable.holder() is not None:
                continue
            if len(self._tallies) < _MOST_TALLIES and (size := _measure(each)) is not None:
                self._tallies[each.identity] = _Tally(each, size)

    def begin_round(self) -> None:
        for tally in self._tallies.values():
            tally.before = _measure(tally.variable)
        for variable in self._own_variables:
            self.note(variable)

    def end_round(self, round_: int) -> None:
        for identity, tally in list(self._tallies.items()):
            after = _measure(tally.variable)
            if after is None or tally.before is None:
                del self._tallies[identity]
            else:
                tally.observe(round_, after - tally.before)

    def is_building(self) -> bool:
        """Whether each round adds to something that cannot be filled with copies, such as a tensor."""
        return any(
            tally.period == 1 and tally.is_steady and tally.step > 0 and not tally.goes_both_ways
            for tally in self._tallies.values()
            if not issubclass(type(tally.variable.get()), int | list | deque)
        )

    def skip_to(self, round_: int) -> None:
        """Do what the rounds before this one would have done."""
        done: set[Hashable] = set()  # a list or a dictionary may have several names
        for tally in self._tallies.values():
            changes, variable, value = tally.skip_to(round_), tally.variable, tally.variable.get()
            place = (id(variable.holder()), variable.key) if type(value) is int else id(value)
            if not changes or place in done:
                continue
            done.add(place)
            if type(value) is int:
                variable.set(value + changes * tally.step)
            elif type(value) in (list, deque) and 0 < changes * tally.step <= _MOST_ADDED_ITEMS:
                value.extend(list(islice(reversed(value), tally.step))[::-1] * changes)
