"""The compiled core of placeholders. A tensor is a CPU tensor, and is given by its address, `_cdata`."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

LARGE: int  # a floating-point tensor with more elements than this is not computed

# The traits of operators, which `operators.py` describes.
PRODUCT: int
POINTWISE: int
OVERWRITES: int
CLEARS: int
ACTED_ON: int
INDEXES: int
REVEALS: int
ASSERTS: int
COPIES: int
SIZED_BY_VALUES: int
DRAWS: int

def install(planning: ModuleType, set_eval_frame: Callable[[Any], Any], traits: dict[str, int], /) -> None:
    """Take over the CPU's allocator, and stand in front of the operators that `traits` names."""

def is_real(tensor: int, /) -> bool:
    """Whether its storage holds the values of a full run."""

def mark_hollow(tensor: int, /) -> None:
    """Note that it has no values."""

def mark_derived(tensor: int, /) -> None:
    """Note that its values are not those of a full run."""

def dtype_number(tensor: int, /) -> int: ...
def set_typical_value(value: float, /) -> None:
    """Set what a loss that is made up comes to. Other values lie around it."""

# Counts, of all threads together.

def calls_skipped() -> int: ...
def values_revealed() -> int:
    """The calls that gave the program a number or a download that depends on a placeholder."""

def sizes_guessed() -> int:
    """The calls whose results have a size that depends on a placeholder."""

# Counts of this thread alone.

def products_on_gpus() -> int: ...
def calls_in_backward() -> int: ...
