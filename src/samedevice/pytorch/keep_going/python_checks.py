"""Carrying on past the few device checks that PyTorch makes in Python."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from samedevice.model.codes import Code
from samedevice.pytorch import messages
from samedevice.pytorch.diagnose import finding, recognition
from samedevice.pytorch.keep_going import recoveries, stops
from samedevice.pytorch.keep_going.tally import Tally
from samedevice.pytorch.messages import Reading
from samedevice.pytorch.tracking.failed_call import call_of
from samedevice.pytorch.tracking.moved_leaves import is_moved_leaf
from samedevice.runtime import failures, internal_errors, patches, stacks

Amend = Callable[..., tuple[Any, ...]]


def install() -> None:
    _resume(torch.optim.Optimizer, "add_param_group", _has_code(Code.MOVED_PARAMETER), _make_leaves)
    _resume(torch.nn.DataParallel, "forward", lambda reading: reading.before_replication, _move_to_first_gpu)
    _resume(
        torch.serialization,
        "default_restore_location",
        _has_code(Code.CHECKPOINT_LOCATION),
        _load_on_last_gpu,
    )
    for owner in (torch, torch.random):  # it calls a bound method in a way that the core does not see
        _resume(owner, "set_rng_state", _has_code(Code.MUST_BE_ON_CPU), lambda state: (state.cpu(),))
    _resume(
        torch._C, "_cuda_setDevice", _has_code(Code.MISSING_GPU), lambda gpu: (recoveries.present_gpu(gpu),)
    )


def _has_code(code: Code) -> Callable[[Reading], bool]:
    return lambda reading: reading.code is code


def _resume(owner: Any, name: str, applies: Callable[[Reading], bool], amend: Amend) -> None:
    """When the function fails in a way that `applies`, call it again with what `amend` returns."""
    original = getattr(owner, name)

    @patches.wrapping(owner, name, "--keep-going carries on past its check of devices")
    def resuming(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except Exception as error:
            reading = messages.read(failures.message_of(error))
            if not (reading and applies(reading) and _record(error)):
                patches.hide_own_frame(error)
                raise
        return original(*amend(*args), **kwargs)


def _record(error: Exception) -> bool:
    """Record the error's finding, and return whether there is one that the program does not expect."""
    with internal_errors.contained(f"examine a {type(error).__name__}"), recognition.undisturbed():
        frames = recognition.frames_unless_expected(error, sys._getframe())
        if not frames:
            stops.note_expected(error)
            return False
        unwound = [] if call_of(error) else stacks.traceback_frames(error)
        if failure := recognition.recognise(error, frames + unwound):
            Tally(finding.describe(failure)).add()
            return True
    return False


def _make_leaves(optimizer: Any, group: dict[str, Any]) -> tuple[Any, ...]:
    for tensor in filter(is_moved_leaf, group["params"]):
        tensor.detach_().requires_grad_()
    return optimizer, group


def _move_to_first_gpu(parallel: Any, *inputs: Any) -> tuple[Any, ...]:
    parallel.module.to(parallel.src_device_obj)
    return parallel, *inputs


def _load_on_last_gpu(storage: Any, location: str) -> tuple[Any, ...]:
    return storage, str(recoveries.present_gpu(location))
