"""Jobs that are run in full, since that costs little. Their numbers stay true, and they may act on them."""

import functools
import time

from samedevice.quick import activity, record

_MOST_OPERATORS = 100_000
_MOST_SECONDS = 15.0  # for rounds whose time goes elsewhere, as into a simulator


@functools.cache
def _deadline() -> float:
    return time.monotonic() + _MOST_SECONDS


def can_afford(rounds: int, operators_per_round: int) -> bool:
    """Whether nothing has been left out so far, and the job would still be small after these rounds."""
    framework = activity.framework
    if not operators_per_round or not framework.has_computed_everything() or record.shortened_loops():
        return False
    total = framework.operators_run() + rounds * operators_per_round
    return total <= _MOST_OPERATORS and time.monotonic() < _deadline()
