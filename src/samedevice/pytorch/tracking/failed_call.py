"""The call into PyTorch that raised an error, kept with the error."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, final

import torch

from samedevice.model import ownership
from samedevice.model.findings import Finding
from samedevice.pytorch.tracking import watched_calls

_CALL = "_samedevice_call"
# Wide and cheap: most errors that are caught and survived stop here.
_MAY_CONCERN_DEVICES = r"(?i)device|cuda|cpu|gpu|not implemented for|not supported|autocast|RNG state|leaf"


@final
@dataclass
class Call:
    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    autograd_node: Any  # the one that was running, in a backward pass
    finding: Finding | None = None  # made at once, unless the program expects the error

    @property
    def is_repeatable(self) -> bool:
        """Whether it has no effect beyond its arguments."""
        return self.name not in ("TorchScript", "run_backward")

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled or copied error leaves its call behind."""
        return (tuple, ())


def capture(
    error: BaseException, function: watched_calls.Function, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Call | None:
    # Python code further in raised it. The engine's counts as part of this call; the program's does not.
    if error.__traceback__ and not ownership.is_ours(error.__traceback__.tb_frame.f_code.co_filename):
        return None
    if isinstance(error, torch.cuda.OutOfMemoryError):  # whoever catches it needs the arguments freed
        return None
    if not re.search(_MAY_CONCERN_DEVICES, str(error)):
        return None
    call = vars(error)[_CALL] = Call(*function, args, kwargs, torch._C._current_autograd_node())
    return call


def call_of(error: BaseException) -> Call | None:
    return vars(error).get(_CALL) or None
