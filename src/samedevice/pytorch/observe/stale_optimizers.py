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

from samedevice.model.codes import Code
from samedevice.model.findings import Finding
from samedevice.model.report import Note
from samedevice.pytorch.engine.core import core
from samedevice.pytorch.observe import line_numbers
from samedevice.pytorch.observe.elements import Elements, checksum
from samedevice.pytorch.tracking.origins import Step, origin_of
from samedevice.runtime.journal import journal

_PLAIN = (Tensor, torch.nn.Parameter)
_FIRST_STEPS = 8  # all are examined; of the later ones, the powers of two
_SEARCHES = 2  # of the whole heap, while the suspects stay the same


@dataclass
class _Copy:
    """One that passes its gradients back to the original, and so is right only until the next step."""

    original: "weakref.ref[Any]"
    tensor: "weakref.ref[Any]"
    move: Step | None
    fingerprint: int
    used_again: bool = False

    def note_use(self, _gradients: object) -> None:
        self.used_again = True


@dataclass
class _Record:
    steps: int = 0
    searches: Counter[int] = field(default_factory=Counter)
    copies: list[_Copy] = field(default_factory=list)


_records: "weakref.WeakKeyDictionary[Optimizer, _Record]" = weakref.WeakKeyDictionary()


def install() -> None:
    register_optimizer_step_post_hook(_after_step)


def _after_step(optimizer: Optimizer, _args: object, _kwargs: object) -> None:
    if (
        torch.compiler.is_compiling()
        or not torch.cuda.is_initialized()
        or not isinstance(optimizer, Hashable)
    ):
        return
    record = _records.get(optimizer) or _records.setdefault(optimizer, _Record())
    record.steps += 1
    if record.copies or record.steps <= _FIRST_STEPS or record.steps.bit_count() == 1:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            try:
                _check_copies(optimizer, record)
                _examine(optimizer, record)
            except Exception as failure:  # the program has done nothing to deserve it
                journal.record_note(
                    Note(Code.DIAGNOSIS_FAILED, f"samedevice failed to examine an optimizer: {failure!r}")
                )


def _parameters(optimizer: Optimizer) -> list[Tensor]:
    groups = vars(optimizer).get("param_groups", ())
    return [each for group in groups for each in group["params"] if _is_trained(each)]


def _is_trained(value: Any) -> bool:
    """Not views, whose graphs may be in no state to be read, nor tensors whose memory FSDP has freed."""
    if type(value) not in _PLAIN or value._is_view() or not value.requires_grad or value.is_nested:
        return False
    try:
        return value.numel() > 0 and value.untyped_storage().nbytes() > 0
    except RuntimeError:  # sparse, or wrapped by a transform
        return False


def _move_away(tensor: Tensor) -> Step | None:
    """The latest copy that was made of it on another device."""
    origin = origin_of(tensor)
    return origin.move if origin and origin.move and origin.move.device != str(tensor.device) else None


def _examine(optimizer: Optimizer, record: _Record) -> None:
    parameters = [each for each in _parameters(optimizer) if each.is_leaf]
    idle = all(parameter.grad is None for parameter in parameters)
    several_gpus = core.device_count() > 1
    suspects = [
        p
        for p in parameters
        if (idle and not p.is_cuda) or ((several_gpus or not p.is_cuda) and _move_away(p))
    ]
    if not suspects or record.searches[len(suspects)] >= _SEARCHES:
        return
    record.searches[len(suspects)] += 1
    heap = [each for each in gc.get_objects() if issubclass(type(each), (Tensor, Optimizer))]
    stepped = {id(p) for each in heap if issubclass(type(each), Optimizer) for p in _parameters(each)}
    unstepped = [each for each in heap if _is_trained(each) and each.is_cuda and id(each) not in stepped]
    learning = [each for each in unstepped if each.is_leaf and each.grad is not None]
    for suspect in (each for each in suspects if each.grad is None):
        if (twin := next((each for each in learning if _is_twin(suspect, each)), None)) is not None:
            return _report(optimizer, suspect, twin, "gets the gradients, and nothing updates it")
    by_identity = {id(suspect): suspect for suspect in suspects}
    for tensor in unstepped:
        if (original := by_identity.get(id(_copied_leaf(tensor)))) is not None:
            copy = _Copy(
                weakref.ref(original), weakref.ref(tensor), _move_away(original), _fingerprint(tensor)
            )
            tensor.grad_fn.register_prehook(copy.note_use)
            record.copies.append(copy)


def _copied_leaf(tensor: Tensor) -> Tensor | None:
    node = tensor.grad_fn
    if node is None or not node.name().startswith("ToCopyBackward"):
        return None
    return getattr(node.next_functions[0][0], "variable", None)


def _check_copies(optimizer: Optimizer, record: _Record) -> None:
    copies, record.copies = record.copies, []
    for copy in copies:
        original, tensor = copy.original(), copy.tensor()
        if not (copy.used_again and _is_trained(original) and _is_trained(tensor)):
            continue
        if _move_away(original) != copy.move:
            continue
        # A program may refresh the copy by hand after each step, which has yet to happen for this one.
        if _fingerprint(tensor) == copy.fingerprint and not _is_twin(original, tensor):
            _report(optimizer, original, tensor, "is the one in use, and still has the old values")


def _host_values(tensor: Tensor) -> Tensor:
    """Without a copy or a wait, which would count as the program's."""
    return torch.ops.samedevice.host_alias(tensor.detach()) if tensor.is_cuda else tensor.detach()


def _fingerprint(tensor: Tensor) -> int:
    return checksum(Elements.of(tensor).extent)


def _is_twin(original: Tensor, other: Tensor) -> bool:
    if original.shape != other.shape or original.device == other.device:
        return False
    return original.is_meta or torch.equal(_host_values(original).to(other.dtype), _host_values(other))


def _report(optimizer: Optimizer, original: Tensor, copy: Tensor, fate: str) -> None:
    origin = origin_of(copy)
    move = origin and next((step for step in reversed(origin.steps) if step.is_move), origin.made)
    message = (
        f"`{type(optimizer).__name__}` steps a tensor of shape {list(original.shape)} on {original.device}, "
        f"but its copy on {copy.device} {fate}"
    )
    finding = Finding(Code.STALE_OPTIMIZER, message, line_numbers.stack(), wanted_device=str(copy.device))
    if move and move.place:
        finding.cause, finding.cause_text = (
            move.place,
            "the copy was made here, and the optimizer keeps the original",
        )
    journal.record_finding(finding)
