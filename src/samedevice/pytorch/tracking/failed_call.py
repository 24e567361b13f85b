"""The call into PyTorch that raised an error, kept with the error."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, final

import torch

from samedevice.model.findings import Finding
from samedevice.runtime import stacks
from samedevice.runtime.attachments import Attachment

# The names that we give to calls which are no operator's.
BACKWARD, TORCHSCRIPT, GROUP_BY_DEVICE = "run_backward", "TorchScript", "group_by_device"


@final
@dataclass
class FailedCall:
    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    autograd_node: Any  # the one that was running, in a backward pass
    finding: Finding | None = None  # made at once, unless the program expects the error

    @property
    def is_repeatable(self) -> bool:
        """Whether it has no effect beyond its arguments."""
        return self.name not in (TORCHSCRIPT, BACKWARD)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as an empty tuple, so that a pickled or copied error leaves its call behind."""
        return (tuple, ())


_CALL: Attachment[FailedCall] = Attachment("call")


def capture(
    error: BaseException,
    name: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> FailedCall | None:
    """Keep a call with its error, if the call itself raised it and it may be about devices."""
    # Python code further in raised it. The engine's counts as part of this call; the program's does not.
    if error.__traceback__ and not stacks.is_ours(error.__traceback__.tb_frame):
        return None
    if isinstance(error, torch.cuda.OutOfMemoryError):  # whoever catches it needs the arguments freed
        return None
    from samedevice.pytorch import messages  # its table takes milliseconds to build

    if not messages.may_concern_devices(str(error)):
        return None
    call = FailedCall(name, function, args, kwargs, torch._C._current_autograd_node())
    _CALL.put(error, call)
    return call


def call_of(error: BaseException) -> FailedCall | None:
    return _CALL.of(error) or None
