"""The call into PyTorch that raised an error, kept with the error."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, final

import torch

from samedevice.model.findings import Finding
from samedevice.model.places import innermost_user
from samedevice.pytorch import incidents, landmarks
from samedevice.pytorch.gpu import is_apples, is_on_gpu
from samedevice.pytorch.objections import Objection, RefusedCall
from samedevice.runtime import stacks
from samedevice.runtime.attachments import Attachment
from samedevice.runtime.objects import is_a

# The names that we give to calls which are no operator's.
BACKWARD, TORCHSCRIPT, GROUP_BY_DEVICE = "run_backward", "TorchScript", "group_by_device"

_HALF_PRECISION = (torch.float16, torch.bfloat16)
_MOST_ITEMS = 64


@final
@dataclass
class FailedCall:
    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    autograd_node: Any  # the one that was running, in a backward pass
    finding: Finding | None = None  # made at once, unless the program expects the error
    objection: Objection | None = None  # for a call of a library that we supply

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
    """Keep a call with its error, if the call itself raised it and a GPU may be the reason."""
    with torch._C.DisableTorchFunction():
        tensors = _plain_tensors([*args, *kwargs.values()])
        has_meta_tensor = any(tensor.is_meta for tensor in tensors)
        may_differ_on_cpu = any(is_on_gpu(tensor) or tensor.dtype in _HALF_PRECISION for tensor in tensors)
    # Python code further in raised it. The engine's counts as part of this call, and so does a meta kernel.
    if _is_from_python(error) and (not has_meta_tensor or innermost_user(stacks.traceback_frames(error))):
        return None
    if is_out_of_memory(error):  # whoever catches it needs the arguments freed
        return None
    from samedevice.pytorch import messages  # its table takes milliseconds to build

    if not (may_differ_on_cpu or has_meta_tensor or messages.may_concern_devices(str(error))):
        return None
    call = FailedCall(name, function, args, kwargs, torch._C._current_autograd_node())
    _CALL.put(error, call)
    return call


def capture_refused(error: BaseException, refused: RefusedCall) -> FailedCall:
    """Keep with its error a call that a supplied library has refused.

    Making it again does nothing, since the library itself goes on once its objection is waived.
    """
    node = torch._C._current_autograd_node()
    call = FailedCall(refused.function, dict, (), refused.tensors, node, objection=refused.objection)
    _CALL.put(error, call)
    return call


def is_out_of_memory(error: BaseException) -> bool:
    """MPS has no class of its own for that."""
    is_of_mps = is_apples() and isinstance(incidents.behind(error), incidents.Shortage)
    return is_of_mps or isinstance(error, torch.cuda.OutOfMemoryError)


def _is_from_python(error: BaseException) -> bool:
    """Python 3.10 does not let our wrapper of a custom `backward` take its frame out of the traceback."""
    frame = error.__traceback__.tb_frame if error.__traceback__ else None
    if frame and not stacks.is_ours(frame):
        # On a Mac, a call that names CUDA fails as it tries to start that.
        return not (is_apples() and landmarks.CUDA_START.matches(frame.f_code))
    return landmarks.CUSTOM_BACKWARD.is_in(frame.position for frame in stacks.traceback_frames(error)[:1])


def _plain_tensors(values: list[Any]) -> list[Any]:
    """The tensors among the values, and in their lists and tuples, that Python does not implement."""
    items = [item for value in values if type(value) in (list, tuple) for item in value[:_MOST_ITEMS]]
    return [value for value in (*values, *items) if is_plain_tensor(value)]


def is_plain_tensor(value: Any) -> bool:
    """False also for torch.compile's fakes, and for other tensors whose operators are written in Python."""
    return is_a(value, torch.Tensor) and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def call_of(error: BaseException) -> FailedCall | None:
    return _CALL.of(error) or None
