"""Loops that hold more after each round. They run in full while that is affordable, so that the peak is true.

What a skipped round would have added is never booked: the growth might have stopped, and running out of
memory would then be a false alarm. The report says how much is missing.
"""

from samedevice.quick import activity
from samedevice.quick.record import Site

# Budgets for one loop of the source, in operators. Some 20,000 of them take a second.
_TO_BUILD = 40_000
_TO_FIND_PEAK = 150_000
_TO_FILL_GPU = 600_000
_NEGLIGIBLE = 0.005  # of the peak
_RISES_OF_A_TREND = 6  # in a row. Fewer come by chance, where batches differ in size.


class Growth:
    """That of one run of one loop."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._rises: list[int] = []  # the bytes that each of the latest rounds added, while all added some
        self.operators = 0  # of the latest round
        self._unbooked = 0
        self._is_first_round = True

    def observe(self, rise: int, operators: int) -> None:
        if not self._is_first_round:  # that one makes gradients, caches and the loop's own variables
            self._rises = [*self._rises, rise][-_RISES_OF_A_TREND:] if rise > 0 else []
        self._is_first_round, self.operators = False, operators

    @property
    def _steady_rise(self) -> int:
        return min(self._rises, default=0)

    def wants_every_round(self, rounds_left: int, is_building: bool) -> bool:
        """Whether the next round is to be run, although it takes no new branch."""
        memory, rise = activity.framework.memory(), self._steady_rise
        matters = rise * rounds_left > _NEGLIGIBLE * memory.peak
        if matters and len(self._rises) < _RISES_OF_A_TREND:
            return True
        rounds, budget = rounds_left, _TO_FIND_PEAK if matters else _TO_BUILD
        if matters and memory.peak + rise * rounds_left > memory.capacity:
            rounds, budget = (memory.capacity - memory.peak) // rise, _TO_FILL_GPU
        cost = max(self.operators, 1)
        if not (matters or is_building) or self._site.operators_spent + rounds * cost > budget:
            return False
        self._site.operators_spent += cost
        return True

    def note_skipped(self, rounds: int) -> int:
        """Returns the bytes that all the skipped rounds would have left allocated, if they matter."""
        if len(self._rises) == _RISES_OF_A_TREND:
            self._unbooked += self._steady_rise * rounds
        return self._unbooked if self._unbooked > _NEGLIGIBLE * activity.framework.memory().peak else 0
