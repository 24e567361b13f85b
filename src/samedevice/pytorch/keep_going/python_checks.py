"""Carrying on past the few device checks that PyTorch makes in Python. Installed only with --keep-going."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from samedevice.pytorch.diagnose import finding, live
from samedevice.pytorch.keep_going import recoveries
from samedevice.pytorch.keep_going.tally import Tally
from samedevice.pytorch.tracking.moved_leaves import is_moved_leaf
from samedevice.pytorch.tracking.operands import Operand


def install() -> None:
    _resume(torch.optim.Optimizer, "add_param_group", "non-leaf Tensor", _make_leaves)
    _resume(torch.nn.DataParallel, "forward", "module must have its parameters", _move_to_first_gpu)
    _resume(torch.serialization, "default_restore_location", "Attempting to deserialize", _load_on_last_gpu)
    for owner in (torch, torch.random):  # it calls a bound method in a way that the core does not see
        _resume(owner, "set_rng_state", "RNG state must be", lambda state: (state.cpu(),))
    _resume(torch._C, "_cuda_setDevice", "invalid device ordinal", lambda gpu: (recoveries.present_gpu(gpu),))


def _resume(owner: Any, name: str, wording: str, amend: Callable[..., tuple[Any, ...]]) -> None:
    """If the function fails with `wording`, call it again with the arguments that `amend` returns."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def resuming(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except Exception as error:
            if wording not in str(error) or not _record(error):
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # less this frame
                raise
        return original(*amend(*args), **kwargs)

    setattr(owner, name, resuming)


def _record(error: Exception) -> bool:
    stack = live.unexpected_stack(error, sys._getframe())
    with finding.undisturbed():
        failure = live.examine(error, stack) if stack else None
        if failure:
            Tally(*finding.describe(failure)).add()
    return failure is not None


def _make_leaves(optimizer: Any, group: dict[str, Any]) -> tuple[Any, ...]:
    for tensor in group["params"]:
        if is_moved_leaf(Operand("", tensor)):
            tensor.detach_().requires_grad_()
    return optimizer, group


def _move_to_first_gpu(parallel: Any, *inputs: Any) -> tuple[Any, ...]:
    parallel.module.to(parallel.src_device_obj)
    return parallel, *inputs


def _load_on_last_gpu(storage: Any, location: str) -> tuple[Any, ...]:
    return storage, str(recoveries.present_gpu(location))
