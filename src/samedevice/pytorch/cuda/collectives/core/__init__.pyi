"""The compiled core for several processes. Loading it also defines `samedevice::move_to_file_`."""

from collections.abc import Sequence
from typing import Any

class Work:
    """A c10d `Work` that Python completes."""

    def __init__(self, results: Sequence[Any], /) -> None: ...

class Completion:
    """Ends a `Work`, without keeping it or its results alive."""

    def __init__(self, work: Work, /) -> None: ...
    def succeed(self) -> None: ...
    def fail(self, message: str, as_backend_error: bool, /) -> None:
        """Have the work raise a `DistBackendError`, or else a plain `RuntimeError`."""

class Backend:
    """A c10d `Backend` that passes its calls, and the attributes that it lacks, to `handler`."""

    def __init__(self, name: str, rank: int, size: int, handler: object, /) -> None: ...

def install_timer() -> None:
    """Give DistributedDataParallel a timer for GPUs that needs no driver."""

def wait_in_background(work: Any, /) -> None:
    """Wait for work in a daemon thread, which is safe while Python shuts down."""

def premultiplier(reduce_op: Any, /) -> Any:
    """The factor of a `PREMUL_SUM`, or None."""

def first_difference(tensors: Sequence[Any], model: Any, /) -> str:
    """How c10d words the first tensor whose type or shape is not the model's. Empty if there is none."""

def fills_its_memory(tensor: Any, /) -> bool:
    """Whether a tensor has neither gaps nor repeats, in whatever order its elements lie."""

def dtype_name(tensor: Any, /) -> str:
    """The name that C++ has for a tensor's dtype, such as `Short`."""
