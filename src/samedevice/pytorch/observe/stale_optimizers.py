"""An optimizer that steps tensors which the program has replaced with copies on another device.

There are two kinds. A *twin* is a new leaf with the original's values, which gets the gradients in its place.
A *linked copy* passes its gradients back to the original, and keeps its old values.

An optimizer of *master weights* has twins too, and is right: the program hands it their gradients, and copies
the results back. What sets it apart is that its steps have something to do.
"""

import contextlib
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.weak import TensorWeakRef

from samedevice.pytorch.engine import core, ledger
from samedevice.pytorch.gpu import is_on_gpu
from samedevice.pytorch.observe import suspicions, trained_tensors
from samedevice.pytorch.observe.suspicions import Suspicion
from samedevice.pytorch.observe.trained_tensors import fingerprint, is_trained, is_twin, move_away
from samedevice.pytorch.tracking.moved_leaves import copied_leaf
from samedevice.runtime import internal_errors, patches

_FIRST_STEPS = 8  # all are examined; of the later ones, the powers of two
_SEARCHES = 2  # of the whole heap, while the originals stay the same


class _State(NamedTuple):
    """What a step changes. A write through `.data` keeps the version, and a rate of zero keeps the values."""

    version: int
    fingerprint: int

    @classmethod
    def of(cls, tensor: Tensor) -> "_State":
        return cls(tensor._version, fingerprint(tensor))


class _LinkedCopy:
    """A copy that passes its gradients back to the original, and so is right only until the next step."""

    def __init__(self, original: Tensor, tensor: Tensor) -> None:
        self.original, self.tensor = TensorWeakRef(original), TensorWeakRef(tensor)
        self.move = move_away(original)
        self.fingerprint = fingerprint(tensor)
        self.used_again = False
        tensor.grad_fn.register_prehook(self._note_use)

    def _note_use(self, _gradients: object) -> None:
        self.used_again = True


@dataclass
class _Progress:
    """What one optimizer's steps have shown. Tensors are known by their ids."""

    steps: int = 0
    searches: Counter[tuple[int, int]] = field(default_factory=Counter)
    without_gradient: dict[int, _State] = field(default_factory=dict)  # as the current step began
    with_gradient: set[int] = field(default_factory=set)  # likewise
    ever_stepped: set[int] = field(default_factory=set)
    has_master_weights: bool = False
    twin_suspicion: Suspicion | None = None
    twinned: int = 0  # the original of that suspicion
    linked_copies: list[_LinkedCopy] = field(default_factory=list)
    link_suspicions: list[Suspicion] = field(default_factory=list)

    @property
    def open_suspicions(self) -> list[Suspicion]:
        return [each for each in (self.twin_suspicion, *self.link_suspicions) if each and each.is_open]

    @property
    def examines_next_step(self) -> bool:
        is_due = self.steps < _FIRST_STEPS or (self.steps + 1).bit_count() == 1
        return is_due or bool(self.linked_copies or self.open_suspicions)


_records: "weakref.WeakKeyDictionary[Optimizer, _Progress]" = weakref.WeakKeyDictionary()


def install() -> None:
    suspicions.install()
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)
    patches.record_native("hooks around every optimizer's step", "stepping the wrong tensors raises no error")


def _progress_of(optimizer: Optimizer) -> _Progress | None:
    if torch.compiler.is_compiling() or type(optimizer).__hash__ is None:
        return None
    record = _records.get(optimizer)
    if not record and (torch.cuda.is_initialized() or core.most_allocated(0)):
        record = _records[optimizer] = _Progress()
    return record


@contextlib.contextmanager
def _examining() -> Iterator[None]:
    with (
        internal_errors.contained("examine an optimizer"),
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
    ):
        yield


def _before_step(optimizer: Optimizer, _args: object, _kwargs: object) -> None:
    """Note how a step begins, as it may clear its gradients, or fetch them itself."""
    record = _progress_of(optimizer)
    if record and record.examines_next_step:
        with _examining():
            for original in _originals(optimizer):
                if original.grad is None:
                    record.without_gradient[id(original)] = _State.of(original)
                else:
                    record.with_gradient.add(id(original))


def _after_step(optimizer: Optimizer, _args: object, _kwargs: object) -> None:
    if not (record := _progress_of(optimizer)):
        return
    if record.examines_next_step:
        with _examining():
            _check_linked_copies(optimizer, record)
            _examine(optimizer, record)
            for suspicion in record.open_suspicions:
                suspicion.note_step()
    record.steps += 1
    record.without_gradient.clear()
    record.with_gradient.clear()


def _originals(optimizer: Optimizer) -> list[Tensor]:
    """The parameters that may have a copy on a GPU: those elsewhere, and those copied to another GPU."""
    several_gpus = core.device_count() > 1
    return [
        tensor
        for tensor in trained_tensors.parameters_of(optimizer)
        if tensor.is_leaf and (not is_on_gpu(tensor) or (several_gpus and move_away(tensor)))
    ]


def _was_stepped(original: Tensor, record: _Progress) -> bool:
    """Whether the step that has just ended had a gradient for a tensor, or wrote to it."""
    if original.grad is not None or id(original) in record.with_gradient:
        return True
    before = record.without_gradient.get(id(original))
    return before is not None and before != _State.of(original)


def _examine(optimizer: Optimizer, record: _Progress) -> None:
    """Sort the originals by what the steps do to them, and search for copies if any may be stale."""
    originals = _originals(optimizer)
    stepped = [original for original in originals if _was_stepped(original, record)]
    # Steps that were taken while the GPUs were empty came before any copy, and prove nothing.
    if stepped and any(map(ledger.allocated, range(core.device_count()))):
        record.ever_stepped.update(map(id, stepped))
    if record.twinned in record.ever_stepped:
        _accept_master_weights(record)
    idle = [each for each in originals if each.grad is None and id(each) not in record.ever_stepped]
    if any(tensor.is_leaf and tensor.grad is not None for tensor in trained_tensors.parameters_of(optimizer)):
        idle = list(filter(move_away, idle))  # the others are merely unused
    moved = {id(original): original for original in originals if move_away(original)}
    situation = (len(idle), len(stepped))
    if not (idle or moved or record.open_suspicions) or record.searches[situation] >= _SEARCHES:
        return
    record.searches[situation] += 1
    unstepped = trained_tensors.unstepped_on_gpus()
    active = [original for original in originals if id(original) in record.ever_stepped]
    _look_for_twins(optimizer, record, idle, active, [tensor for tensor in unstepped if tensor.is_leaf])
    for tensor in unstepped:
        if (original := moved.get(id(copied_leaf(tensor)))) is not None:
            record.linked_copies.append(_LinkedCopy(original, tensor))


def _look_for_twins(
    optimizer: Optimizer, record: _Progress, idle: list[Tensor], active: list[Tensor], leaves: list[Tensor]
) -> None:
    """Suspect an idle original whose twin learns in its place, unless the active ones are master weights."""
    learning = [leaf for leaf in leaves if leaf.grad is not None]
    twins = {id(leaf): (original, leaf) for original in idle for leaf in learning if is_twin(original, leaf)}
    others = {(leaf.shape, leaf.device) for leaf in leaves if id(leaf) not in twins}
    if any(shape == each.shape and device != each.device for each in active for shape, device in others):
        _accept_master_weights(record)
    elif twins and not (record.has_master_weights or record.twin_suspicion):
        original, twin = next(iter(twins.values()))
        record.twinned = id(original)
        record.twin_suspicion = Suspicion(optimizer, original, twin, copy_gets_gradients=True)


def _accept_master_weights(record: _Progress) -> None:
    record.has_master_weights = True
    if record.twin_suspicion:
        record.twin_suspicion.drop()


def _check_linked_copies(optimizer: Optimizer, record: _Progress) -> None:
    """Suspect a watched copy that was used again after a step, with its old values."""
    copies, record.linked_copies = record.linked_copies, []
    for copy in copies:
        original, tensor = copy.original(), copy.tensor()
        if not (copy.used_again and is_trained(original) and is_trained(tensor)):
            continue
        if move_away(original) != copy.move:
            continue
        if fingerprint(tensor) == copy.fingerprint and not is_twin(original, tensor):
            record.link_suspicions.append(_suspect_until_refreshed(optimizer, original, tensor))


def _suspect_until_refreshed(optimizer: Optimizer, original: Tensor, copy: Tensor) -> Suspicion:
    """A program may refresh the copy by hand, after this step or a later one."""
    weak_copy, old_values = TensorWeakRef(copy), fingerprint(copy)
    remains = trained_tensors.host_values(copy)  # they outlive the copy, and hold none of the GPU's memory

    def is_refreshed() -> bool:
        tensor = weak_copy()
        return fingerprint(tensor if is_trained(tensor) else remains) != old_values

    return Suspicion(optimizer, original, copy, copy_gets_gradients=False, is_cleared=is_refreshed)
