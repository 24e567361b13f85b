"""Following the infinities that float16 makes where float32 would not.

Many are harmless, as in a mask that goes into a softmax. So this only marks the tensors that hold one,
or what was computed from one. Diagnosis looks for the mark if the program fails.
"""

import sys
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from samedevice.pytorch import incidents
from samedevice.pytorch.engine.aliases import host_alias
from samedevice.pytorch.gpu import is_on_gpu
from samedevice.pytorch.incidents import Overflow
from samedevice.pytorch.tracking import core, origins, watched_calls
from samedevice.pytorch.tracking.failed_call import is_plain_tensor
from samedevice.pytorch.tracking.watched_calls import Watched
from samedevice.runtime import debug
from samedevice.runtime.journal import journal

_LARGEST_COMPUTED_WHEN_QUICK = 2**16  # a larger tensor is a placeholder, whose pages must stay untouched
_ACCUMULATING = ("add_", "sub_", "mul_", "__iadd__", "__isub__", "__imul__")

# By a call's stack: whether its result is finite in float32. One trial serves for the call's repeats.
_is_finite_in_float32: dict[int, bool] = {}


def install(*, quick: bool) -> None:
    core.watch_values(_on_non_finite, _LARGEST_COMPUTED_WHEN_QUICK if quick else sys.maxsize)
    journal.on_fresh_start.add(_forget_latest)


def _forget_latest() -> None:
    """One test's overflow says nothing of the next test's NaN."""
    incidents.overflows.latest_on_cpu = None


def _on_non_finite(result: Any, number: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if torch._C._current_autograd_node() is not None:  # a GradScaler makes gradients overflow on purpose
        return
    with torch._C.DisableTorchFunction():
        inherited = [value for value in tree_leaves((args, kwargs)) if _was_non_finite(value, result)]
        if inherited:
            tensors = filter(is_plain_tensor, inherited)
            overflow = next(filter(None, (incidents.overflow_in(tensor) for tensor in tensors)), None)
        else:
            overflow = _new_overflow(result, watched_calls.watched(number), args, kwargs)
        if type(result) is not float:
            incidents.mark_overflow(result, overflow)
        if overflow and (type(result) is float or not is_on_gpu(result)):
            incidents.overflows.latest_on_cpu = overflow


def _was_non_finite(argument: Any, result: Any) -> bool:
    """An argument that the call has written over was so if it is marked."""
    return incidents.is_marked(argument) if argument is result else core.holds_non_finite(argument)


def _new_overflow(
    result: Any, call: Watched, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Overflow | None:
    """The record of a call whose arguments were all finite, if float16 is why its result is not."""
    if type(result) is float or not (is_on_gpu(result) and result.dtype == torch.float16):
        return None
    stack = core.current_stack()
    if stack not in _is_finite_in_float32:
        _is_finite_in_float32[stack] = _fits_float32(result, call, args, kwargs)
    origin = origins.origin_of(result)
    if not (_is_finite_in_float32[stack] and origin and origin.narrowed):
        return None
    core.read_every_dtype()
    incidents.overflows.any_seen = True
    return Overflow(call.name, stack, origin.narrowed.site)


def _fits_float32(result: Any, call: Watched, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if call.name in watched_calls.CASTS or call.name == "copy_":
        return True
    if watched_calls.IN_PLACE.search(call.name):  # it cannot be made again, but a running total is plain
        return call.name in _ACCUMULATING and result.numel() == 1
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            args, kwargs = tree_map_only(torch.Tensor, _widened_on_host, (args, kwargs))
            return not core.holds_non_finite(call.function(*args, **kwargs))
    except Exception as error:
        debug.show_error(f"make `{call.name}` again in float32", error)
        return False


def _widened_on_host(tensor: torch.Tensor) -> torch.Tensor:
    """On the host, so that the GPU's books of memory do not change."""
    alias = host_alias(tensor)
    return alias.float() if alias.dtype == torch.float16 else alias
