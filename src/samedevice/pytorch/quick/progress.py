"""What the loops of a quick run need to know of a PyTorch program."""

import sys
import threading
import warnings
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from samedevice.pytorch import landmarks
from samedevice.pytorch.cuda.graphs import graph
from samedevice.pytorch.engine import core as engine
from samedevice.pytorch.engine import ledger
from samedevice.pytorch.quick import collectives, core, placeholders, ranks
from samedevice.quick import activity, hooks, watching
from samedevice.quick.activity import Effort, Memory
from samedevice.runtime import patches, stacks

_FIRST_LOSS = 0.5
_STEPS_TO_HALVE = 256


class _Counts(threading.local):
    model_calls = 0
    optimizer_steps = 0


_counts = _Counts()


class _PyTorch(activity.Framework):
    def effort(self) -> Effort:
        return Effort(
            _counts.model_calls, _counts.optimizer_steps, core.calls_in_backward(), core.products_on_gpus()
        )

    def operators_run(self) -> int:
        return engine.operators_run()

    def collectives_run(self) -> int:
        return collectives.count()

    def allocated(self) -> int:
        return sum(map(engine.allocated_bytes, _gpus()))

    def memory(self) -> Memory:
        gpu = max(_gpus(), key=engine.most_allocated, default=0)
        return Memory(engine.most_allocated(gpu), ledger.capacity(gpu))

    def is_inside_model(self) -> bool:
        return any(landmarks.MODULE_CALL.matches(frame.f_code) for frame in stacks.outwards(sys._getframe()))

    def extent(self, value: Any) -> int | None:
        if type(value) is not Tensor:
            return None
        with torch._C.DisableTorchFunction():
            return value.numel()

    def mark_incomplete(self, value: object) -> None:
        placeholders.mark_incomplete(value)

    def has_computed_everything(self) -> bool:
        return not core.calls_skipped()

    def has_revealed_placeholders(self) -> bool:
        return bool(core.values_revealed() or core.sizes_guessed())

    def agree(self, site: str, round_: int) -> int:
        return ranks.agree(site, round_)


def _gpus() -> range:
    """Asking for their number fixes it, and the program may still set `CUDA_VISIBLE_DEVICES`."""
    return range(engine.device_count() if engine.device_count_is_fixed() else 0)


def install() -> None:
    activity.framework = _PyTorch()
    hooks.is_compiling = torch.compiler.is_dynamo_compiling
    torch.nn.modules.module.register_module_forward_pre_hook(_before_module)
    register_optimizer_step_post_hook(_after_step)
    graph.before_replay.add(_count_model_call)
    patches.record_native(
        "hooks on every module and optimizer", "a loop that repeats their work is shortened"
    )
    warnings.filterwarnings("ignore", "Using `torch.compile.module.` when there are global hooks")
    _move_schedulers_on()


def _before_module(module: torch.nn.Module, _arguments: object) -> None:
    # A module without parameters, such as a transform, is no model.
    if not hooks.is_compiling() and next(module.parameters(), None) is not None:
        _count_model_call(module)


def _count_model_call(model: object) -> None:
    """The model is a module, or a CUDA graph's recording."""
    _counts.model_calls += 1
    watching.note_model(model)


def _after_step(optimizer: object, _args: object, _kwargs: object) -> None:
    if not hooks.is_compiling():
        _counts.optimizer_steps += 1
        watching.note_optimizer(optimizer)
        # A loss that never falls would stop the job early, and save no best model.
        core.set_typical_value(_FIRST_LOSS * _STEPS_TO_HALVE / (_STEPS_TO_HALVE + _counts.optimizer_steps))


def _move_schedulers_on() -> None:
    scheduler = torch.optim.lr_scheduler.LRScheduler
    step = scheduler.step

    @patches.wrapping(scheduler, "step", "its count moves on with the rounds that are skipped")
    def step_counted(self: Any, *args: Any, **kwargs: Any) -> Any:
        return step(hooks.owner(self, "last_epoch"), *args, **kwargs)
