from collections.abc import Callable

def observe(listener: Callable[[bool], None], /) -> None:
    """After each operator that Python calls with or for a tensor, tell whether one was on a GPU."""
