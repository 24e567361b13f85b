"""How a quick run keeps a fused kernel from computing large results. It loads with every quick run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any


@dataclass
class Placeholders:
    most_computed: int | None = None  # elements of a tensor; None outside a quick run
    leave_uncomputed: Callable[[Any], None] = lambda _tensor: None

    def stand_for(self, results: Iterable[Any], operands: Iterable[Any]) -> bool:
        """Make placeholders of the results if an operand is large, and return whether one is."""
        if self.most_computed is None or all(each.numel() <= self.most_computed for each in operands):
            return False
        for result in results:
            self.leave_uncomputed(result)
        return True


placeholders = Placeholders()
