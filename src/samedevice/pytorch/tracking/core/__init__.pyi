"""The compiled core that records origins. Stacks and sites are interned as numbers, and 0 is none."""

from collections.abc import Callable
from types import CodeType
from typing import Any

# The role of a watched function.
COMPUTES: int
MOVES: int
ADOPTS_STORAGE: int
ALLOCATES: int  # its result has no values yet
WRITES_IN_PLACE: int

# The kinds of source file.
LIBRARY_FILE: int
USERS_FILE: int
HANDOFF_FILE: int

# A site's device is a GPU's number, or one of these.
CPU: int
NO_DEVICE: int

def configure(
    classify_file: Callable[[str], int],
    on_failure: Callable[[BaseException, int, tuple[Any, ...], dict[str, Any]], tuple[Any] | None],
    on_own_error: Callable[[BaseException], None],
    set_eval_frame: Callable[[Any], Any],
    tensor_type: type,
    generator_type: type,
    tensor_impl_offset: int,
    operator_counter_address: int,
    /,
) -> None: ...
def watch(target: object, function_number: int, role: int, /) -> None: ...
def current_stack() -> int: ...
def stack(number: int, /) -> tuple[CodeType, int, int]:
    """The innermost frame's code and offset, and the stack of its caller."""

def site(number: int, /) -> tuple[int, ...]:
    """The fields of `origins.CallSite`. Raises `IndexError` after the last site."""

def origin(tensor_generator_or_storage_address: object, /) -> tuple[list[tuple[int, int]], ...] | None:
    """The fields of `origins.Origin`, each as a list of sites with their times."""

def set_lifted(lifted: bool, /) -> None:
    """Say whether the calls from now on are within a lifted call."""

def forward_stack(autograd_sequence_number: int, /) -> int: ...
def watch_values(
    on_non_finite: Callable[[Any, int, tuple[Any, ...], dict[str, Any]], None], most_elements: int, /
) -> None:
    """Tell of each float16 result on a GPU that holds an infinity or a NaN, and of the call that made it."""

def read_every_dtype() -> None:
    """From now on, tell also of such results of other dtypes, on the CPU, and as Python's floats."""

def holds_non_finite(value: object, /) -> bool:
    """Whether a float, or a tensor that is small enough to be watched, holds an infinity or a NaN."""
