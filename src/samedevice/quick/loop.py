"""One run of one loop: which of its rounds are run, and which are skipped."""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from samedevice.model.shortening import ShortenedLoop
from samedevice.quick import activity, comments, record, small_jobs, watching
from samedevice.quick.activity import Effort
from samedevice.quick.conditions import Conditions, Event, Threshold
from samedevice.quick.cursors import Cursor
from samedevice.quick.growth import Growth
from samedevice.quick.tallies import Tallies
from samedevice.quick.variables import Variable
from samedevice.runtime import internal_errors, stacks

_FIRST_ROUNDS = 2  # are always run: the first often differs, and the second shows what each round changes
_IDLE_ROUNDS = 2  # without a model's work, after which a loop stops watching until it sees some
_LONGEST_KEPT = 8  # rounds of a loop that trains nothing
_LONGEST_KEPT_WITHOUT_MODEL = 128  # rounds of mere products, which may be the layers of a model
_PATIENCE = 12  # rounds with nothing new, after which a loop with no end in sight is ended
_NEVER = 2**62  # as a round


class _Start(NamedTuple):
    """Running counts, as a round began."""

    effort: Effort
    operators: int
    collectives: int
    allocated: int


class Loop:
    """`rounds` gives the loop its items. Between two of them, it decides where to go on.

    Only a loop that repeats a model's work is shortened: a round calls the same modules as earlier ones, or
    steps the same optimizer. So one that prepares data, builds layers or goes through them runs in full.
    """

    def __init__(self, site: str, cursor: Cursor, variables: list[Variable]) -> None:
        self._name, self._site, self._cursor = site, record.site(site), cursor
        conditions = Conditions(is_first_run=not self._site.runs)
        self._watcher = watching.Watcher(conditions, Tallies(variables))
        self._growth = Growth(self._site)
        self._round = 0  # the next to begin, counting the skipped ones
        self._rounds_run = self._rounds_watched = self._idle_rounds = self._dull_rounds = 0
        self._models: set[int] = set()
        self._optimizers: set[int] = set()
        self._repeats = self._trains = self._has_worked = self._is_shared = False
        self._runs_in_full: bool | None = None  # not known until it matters
        self._must_run_until = 0  # the round after an event is run too: it meets what the event has left
        self._shortened: ShortenedLoop | None = None

    @property
    def rounds_skipped(self) -> int:
        return self._round - self._rounds_run

    def rounds(self) -> Iterator[Any]:
        """A generator, so that it learns when the loop is left, however that happens."""
        watchers, watcher = watching.thread.watchers, self._watcher
        start = None
        try:
            while True:
                try:
                    item = [next(self._cursor)]  # in a list, so that we do not keep it alive
                except StopIteration:
                    return
                self._round, self._rounds_run = self._round + 1, self._rounds_run + 1
                if self._runs_in_full or self._idle_rounds >= _IDLE_ROUNDS:
                    before = activity.framework.effort()
                    yield item.pop()
                    self._idle_rounds *= activity.framework.effort() == before
                    continue
                start = self._begin_round()
                watchers.append(watcher)
                try:
                    yield item.pop()
                finally:
                    watchers.remove(watcher)
                if not self._goes_on_after(start):
                    return
        finally:
            if self._shortened:
                self._shortened.rounds_run += self._rounds_run - self._was_left_at_once(start)

    def _was_left_at_once(self, start: _Start | None) -> bool:
        """Whether the latest round was none, as when the test of a `while` loop fails."""
        return start is not None and activity.framework.effort() == start.effort

    def _begin_round(self) -> _Start:
        framework = activity.framework
        self._watcher.tallies.begin_round()
        return _Start(
            framework.effort(), framework.operators_run(), framework.collectives_run(), framework.allocated()
        )

    def _goes_on_after(self, start: _Start) -> bool:
        """Learn from the round that has ended, and skip to the next that is to run, if there is one."""
        try:
            if not self._learn(start):
                return True
            target = self._next_round()
        except Exception as error:
            internal_errors.report("shorten a loop", error)
            self._runs_in_full = True
            return True
        return target == self._round or self._skip_to(target)

    def _learn(self, start: _Start) -> bool:
        """Returns whether the round did a model's work."""
        framework, watcher = activity.framework, self._watcher
        effort = framework.effort().since(start.effort)
        watcher.conditions.end_round(self._round - 1, self.rounds_skipped)
        watcher.tallies.end_round(self._round - 1)
        self._rounds_watched += 1
        if not any(effort):
            self._idle_rounds += not self._has_worked
            return False
        self._site.runs += not self._has_worked
        self._has_worked, self._idle_rounds = True, 0
        self._is_shared |= framework.collectives_run() != start.collectives
        self._trains |= bool(effort.optimizer_steps or effort.backward_calls)
        self._repeats = watcher.models <= self._models or bool(watcher.optimizers & self._optimizers)
        self._models |= watcher.models
        self._optimizers |= watcher.optimizers
        watcher.models, watcher.optimizers = set(), set()
        self._growth.observe(
            framework.allocated() - start.allocated, framework.operators_run() - start.operators
        )
        return True

    def _next_round(self) -> int:
        events = list(self._watcher.conditions.events(self._round))
        target = self._wanted_round(events)
        if self._is_shared:
            target = max(activity.framework.agree(self._name, target), self._round)
        due = [event for event in events if event.round == target]
        for event in due:
            self._watcher.conditions.note_visit(event)
        if due:
            self._must_run_until, self._dull_rounds = target + 2, 0
        return target

    def _wanted_round(self, events: list[Event]) -> int:
        now, remaining = self._round, self._cursor.remaining()
        if not self._may_skip(remaining):
            return now
        last = _NEVER if remaining is None else now + remaining - 1
        events = [event for event in events if event.round <= last]
        if not all(event.is_confirmed for event in events):
            return now
        # Where no end is known, a threshold may be the end, and the round before it the last.
        stops = [
            event.round - (remaining is None and isinstance(event.condition, Threshold)) for event in events
        ]
        target = max(min([last, *stops]), now)
        if target == _NEVER:
            self._dull_rounds += 1
            if self._dull_rounds < _PATIENCE:
                return now
        ends = [event.round for event in events if isinstance(event.condition, Threshold)]
        end = max(ends, default=now) if remaining is None else last
        if target == now or small_jobs.can_afford(end - now, self._growth.operators):
            return now
        is_building = self._watcher.tallies.is_building()
        if self._growth.wants_every_round(end - now, is_building):
            return now
        # The nearest threshold may be the end, too, as a limit on new tokens is before that of the context.
        if is_building and remaining is None and self._growth.wants_every_round(target - now, is_building):
            return now
        return now if self._is_kept_whole() else target

    def _may_skip(self, remaining: int | None) -> bool:
        if not self._repeats or self._rounds_watched < _FIRST_ROUNDS or self._round < self._must_run_until:
            return False
        if self._watcher.conditions.has_new_test:
            return False
        if remaining is None or self._trains:
            return True
        return self._round + remaining > (_LONGEST_KEPT if self._models else _LONGEST_KEPT_WITHOUT_MODEL)

    def _is_kept_whole(self) -> bool:
        if self._runs_in_full is None:
            frames = stacks.frames_around(sys._getframe())
            self._runs_in_full = activity.framework.is_inside_model() or comments.ask_for_every_round(frames)
        return self._runs_in_full

    def _skip_to(self, target: int) -> bool:
        """Returns whether there is such a round."""
        self._shortened = self._site.shortened_at(stacks.frames_around(sys._getframe())[-1].position.place)
        self._watcher.has_skipped = True
        # Ranks must skip alike, and how many items can be drawn in the time differs from one to the next.
        may_draw = not (self._is_shared or self._site.is_endless)
        wanted = target - self._round
        count = self._cursor.skip(wanted, may_draw=may_draw) if may_draw or target != _NEVER else wanted
        if target == _NEVER and count == wanted:
            self._site.is_endless = self._shortened.was_ended = True
            return False
        self._round += count
        self._shortened.rounds_skipped += count
        self._shortened.unbooked_bytes = max(self._shortened.unbooked_bytes, self._growth.note_skipped(count))
        with internal_errors.contained("move a loop's counters on"):
            self._watcher.tallies.skip_to(self._round)
        return True
