"""Turning lifting on."""

import functools
import random
import sys
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils._device import DeviceContext

from samedevice.config.settings import Settings
from samedevice.pytorch import gpu
from samedevice.pytorch.diagnose import review
from samedevice.pytorch.engine import core as engine
from samedevice.pytorch.lift import errors, gradients
from samedevice.pytorch.lift.calls import calls
from samedevice.pytorch.tracking.watched_calls import FailureHandler
from samedevice.runtime import patches
from samedevice.runtime.attempts import attempts


def install(settings: Settings, usual: FailureHandler) -> FailureHandler:
    """Returns the handler that is to get the failing calls in place of `usual`."""
    engine.register_twin()
    gradients.install(after_backward=calls.forget_forward_calls)
    gradients.print_twins_as_their_originals()
    review.appoint(errors.LiftReviewer())
    random_states = _RandomStates()
    attempts.on_change.add(random_states.save)
    attempts.on_repeat.add(random_states.restore)
    attempts.on_repeat.add(errors.lower_all_leftovers)
    _suspend_cpu_as_default_device()
    _save_as_on_cpu()
    calls.start(settings.gpus)
    return functools.partial(errors.handle, usual)


def _suspend_cpu_as_default_device() -> None:
    """`torch.set_default_device("cpu")` makes `as_tensor` move a GPU tensor, which it does for no user."""
    apply_default, no_default = DeviceContext.__torch_function__, SimpleNamespace(device=None)

    @patches.wrapping(DeviceContext, "__torch_function__", "a lifted call has no default device")
    def apply_default_unless_lifted(mode: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return apply_default(
                no_default if calls.running and mode.device.type == "cpu" else mode, *args, **kwargs
            )
        except BaseException as error:
            patches.hide_own_frame(error)
            raise


def _save_as_on_cpu() -> None:
    location_of = torch.serialization.location_tag

    @patches.wrapping(torch.serialization, "location_tag", "what a lifted call saves must load without a GPU")
    def location_unless_lifted(storage: Any) -> Any:
        location = location_of(storage)
        return "cpu" if calls.outermost and location.startswith(gpu.current().type) else location


class _RandomStates:
    """A test's second attempt draws the numbers that it would have drawn as its only one."""

    def __init__(self) -> None:
        self._saved: list[tuple[Any, Any]] = []  # the functions that set them, and the states

    def save(self) -> None:
        if not attempts.current.lifts:
            return
        generator = torch.default_generator
        self._saved = [(generator.set_state, generator.get_state()), (random.setstate, random.getstate())]
        if numpy_random := sys.modules.get("numpy.random"):
            self._saved.append((numpy_random.set_state, numpy_random.get_state()))

    def restore(self) -> None:
        for set_state, state in self._saved:
            set_state(state)
