"""An optimizer that steps tensors which the program has replaced with copies on another device."""

import gc
import weakref
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.weak import TensorWeakRef

from samedevice.model.devices import Device
from samedevice.pytorch import incidents, program_stack
from samedevice.pytorch.engine import core
from samedevice.pytorch.observe.elements import Elements, checksum
from samedevice.pytorch.tracking.moved_leaves import copied_leaf
from samedevice.pytorch.tracking.origins import Step, origin_of
from samedevice.runtime import internal_errors, patches
from samedevice.runtime.objects import is_a

_PLAIN = (Tensor, torch.nn.Parameter)
_FIRST_STEPS = 8  # all are examined; of the later ones, the powers of two
_SEARCHES = 2  # of the whole heap, while the suspects stay the same


@dataclass
class _Copy:
    """A copy that passes its gradients back to the original, and so is right only until the next step."""

    original: TensorWeakRef
    tensor: TensorWeakRef
    move: Step | None
    fingerprint: int
    used_again: bool = False

    def note_use(self, _gradients: object) -> None:
        self.used_again = True


@dataclass
class _Progress:
    steps: int = 0
    searches: Counter[int] = field(default_factory=Counter)
    copies: list[_Copy] = field(default_factory=list)


_records: "weakref.WeakKeyDictionary[Optimizer, _Progress]" = weakref.WeakKeyDictionary()


def install() -> None:
    register_optimizer_step_post_hook(_after_step)
    patches.record_native("a hook after every optimizer's step", "stepping the wrong tensors raises no error")


def _after_step(optimizer: Optimizer, _args: object, _kwargs: object) -> None:
    if (
        torch.compiler.is_compiling()
        or not torch.cuda.is_initialized()
        or not isinstance(optimizer, Hashable)
    ):
        return
    record = _records.get(optimizer) or _records.setdefault(optimizer, _Progress())
    record.steps += 1
    if record.copies or record.steps <= _FIRST_STEPS or record.steps.bit_count() == 1:
        with (
            internal_errors.contained("examine an optimizer"),
            torch._C.DisableTorchFunction(),
            torch._C._DisableTorchDispatch(),
        ):
            _check_copies(optimizer, record)
            _examine(optimizer, record)


def _parameters(optimizer: Optimizer) -> list[Tensor]:
    groups = vars(optimizer).get("param_groups", ())
    return [tensor for group in groups for tensor in group["params"] if _is_trained(tensor)]


def _is_trained(value: Any) -> bool:
    """Whether a value is a trainable tensor that is safe to read.

    A view's graph may be in no state to be read, and FSDP frees the memory of the parameters that it shards.
    """
    if type(value) not in _PLAIN or value._is_view() or not value.requires_grad or value.is_nested:
        return False
    try:
        return value.numel() > 0 and value.untyped_storage().nbytes() > 0
    except RuntimeError:  # sparse, or wrapped by a transform
        return False


def _move_away(tensor: Tensor) -> Step | None:
    """The latest copy that was made of it on another device."""
    origin = origin_of(tensor)
    return origin.move if origin and origin.move and origin.move.device != Device.of(tensor.device) else None


def _suspects(optimizer: Optimizer) -> list[Tensor]:
    """The parameters that were copied to another device, and those on the CPU if none has a gradient."""
    parameters = [tensor for tensor in _parameters(optimizer) if tensor.is_leaf]
    is_idle = all(parameter.grad is None for parameter in parameters)
    several_gpus = core.device_count() > 1

    def is_suspect(parameter: Tensor) -> bool:
        if parameter.is_cuda:
            return several_gpus and _move_away(parameter) is not None
        return is_idle or _move_away(parameter) is not None

    return list(filter(is_suspect, parameters))


def _unstepped_gpu_tensors() -> list[Tensor]:
    """The trainable GPU tensors, in the whole heap, that no optimizer has."""
    heap = [value for value in gc.get_objects() if issubclass(type(value), (Tensor, Optimizer))]
    optimizers = [value for value in heap if is_a(value, Optimizer)]
    stepped = {id(parameter) for optimizer in optimizers for parameter in _parameters(optimizer)}
    return [value for value in heap if _is_trained(value) and value.is_cuda and id(value) not in stepped]


def _examine(optimizer: Optimizer, record: _Progress) -> None:
    """Report a suspect whose twin learns in its place, and watch the copies that may yet go stale."""
    suspects = _suspects(optimizer)
    if not suspects or record.searches[len(suspects)] >= _SEARCHES:
        return
    record.searches[len(suspects)] += 1
    unstepped = _unstepped_gpu_tensors()
    learning = [tensor for tensor in unstepped if tensor.is_leaf and tensor.grad is not None]
    for suspect in suspects:
        for tensor in learning if suspect.grad is None else ():
            if _is_twin(suspect, tensor):
                return _report(optimizer, suspect, tensor, copy_gets_gradients=True)
    by_identity = {id(suspect): suspect for suspect in suspects}
    for tensor in unstepped:
        original = by_identity.get(id(copied_leaf(tensor)))
        if original is not None:
            copy = _Copy(
                TensorWeakRef(original), TensorWeakRef(tensor), _move_away(original), _fingerprint(tensor)
            )
            tensor.grad_fn.register_prehook(copy.note_use)
            record.copies.append(copy)


def _check_copies(optimizer: Optimizer, record: _Progress) -> None:
    """Report a watched copy that was used again after a step, with its old values."""
    copies, record.copies = record.copies, []
    for copy in copies:
        original, tensor = copy.original(), copy.tensor()
        if not (copy.used_again and _is_trained(original) and _is_trained(tensor)):
            continue
        if _move_away(original) != copy.move:
            continue
        # A program may refresh the copy by hand after each step, which has yet to happen for this one.
        if _fingerprint(tensor) == copy.fingerprint and not _is_twin(original, tensor):
            _report(optimizer, original, tensor, copy_gets_gradients=False)


def _host_values(tensor: Tensor) -> Tensor:
    """A tensor's values on the CPU, without a copy or a wait, which would count as the program's."""
    return torch.ops.samedevice.host_alias(tensor.detach()) if tensor.is_cuda else tensor.detach()


def _fingerprint(tensor: Tensor) -> int:
    return checksum(Elements.of(tensor).extent)


def _is_twin(original: Tensor, other: Tensor) -> bool:
    """Whether two tensors on different devices have the same values."""
    if original.shape != other.shape or original.device == other.device:
        return False
    return original.is_meta or torch.equal(_host_values(original).to(other.dtype), _host_values(other))


def _report(optimizer: Optimizer, original: Tensor, copy: Tensor, *, copy_gets_gradients: bool) -> None:
    copied_at = None
    if origin := origin_of(copy):
        copied_at = next((step for step in reversed(origin.steps) if step.is_move), origin.made).place
    incident = incidents.StaleOptimizer(
        optimizer_class=type(optimizer).__name__,
        shape=list(original.shape),
        original_device=Device.of(original.device),
        copy_device=Device.of(copy.device),
        copy_gets_gradients=copy_gets_gradients,
        copied_at=copied_at,
        stack=program_stack.places(),
    )
    incidents.on_silent.tell(incident)
