"""Deciding which of a failing call's operands are in the wrong place, when two devices have met."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from samedevice.model.devices import CPU, Device
from samedevice.model.findings import RemarkKind
from samedevice.pytorch import gpu, landmarks, messages, python_operators
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.tracking import failed_call, operands, origins
from samedevice.pytorch.tracking.failed_call import FailedCall
from samedevice.pytorch.tracking.holders import Holders, Holding
from samedevice.pytorch.tracking.operands import Operand
from samedevice.runtime import source
from samedevice.syntax import nodes
from samedevice.syntax.sites import Site

# Operators' parameters that stay on the CPU beside GPU tensors.
ON_CPU_BY_DESIGN = ("batch_sizes", "lengths", "input_lengths", "target_lengths", "tensor_indices_or_sections")
_INDEXING = ("__getitem__", "__setitem__", "index_put", "index_put_")

# The search for holders is slow, so it is made only when it is asked for.
LazyHolders = Callable[[], Holders]


@dataclass
class Strays:
    operands: list[Operand] = field(default_factory=list)
    wanted: Device | None = None  # where they should be
    anchor: Operand | None = None  # an operand that is there


class _Suspicion(NamedTuple):
    """How likely the tensors on one GPU are to be the strays. An earlier field outweighs all the later."""

    left_behind_by_module: bool
    loaded_from_file: bool
    sent_to_default_gpu: bool
    untrained: bool
    outside_modules: bool
    fewness: int
    on_first_gpu: bool


def of_mismatch(failure: Failure, holders: LazyHolders) -> Strays:
    """Group the operands by device, and choose the group that is out of place."""
    if current := gpu_of_kernel_that_missed(failure):
        return Strays(
            [operand for operand in failure.operands if operand.on_gpu and operand.device != current], current
        )
    sides: dict[Device, list[Operand]] = {}
    for operand in at_odds(failure.operands, failure.call):
        sides.setdefault(operand.device, []).append(operand)
    if len(sides) < 2:
        return _by_message(failure, sides)
    strays = sides.pop(_stray_device(sides, holders))
    anchor = next(iter(sides.values()))[0]
    return Strays(strays, anchor.device, anchor)


def gpu_of_kernel_that_missed(failure: Failure) -> Device | None:
    """The GPU on which a Triton kernel ran, if it failed for a tensor that is on another."""
    named = failure.reading.devices if failure.call_name == python_operators.TRITON_KERNEL else []
    return named[1] if named and named[0].is_gpu else None


def at_odds(given: list[Operand], call: FailedCall | None) -> list[Operand]:
    """The operands that must share a device."""
    placed = [operand for operand in given if not operand.is_generator]
    excused = {operand for operand in placed if operand.name in ON_CPU_BY_DESIGN}
    if call and call.name in _INDEXING and placed[0].on_gpu:
        excused |= {operand for operand in placed if operand.name.startswith("indices")}
    takes_scalars = not call or call.name != python_operators.TRITON_KERNEL
    scalars = {operand for operand in placed if operand.is_scalar and takes_scalars}
    for left_out in (excused | scalars, excused):  # most operators take a CPU scalar
        rest = [operand for operand in placed if operand.on_gpu or operand not in left_out]
        if len({operand.device for operand in rest}) > 1:
            return rest
    return placed


def names_no_gpu(call: Site | None) -> bool:
    """Whether a call says `.cuda()` or `"cuda"`, and so leaves the choice of GPU to the default."""
    if not call or not isinstance(call.node, ast.Call):
        return False
    if nodes.called_name(call.node) == "cuda" and not call.node.args:
        return True
    return any(
        isinstance(value, ast.Constant) and value.value == "cuda" for value in nodes.arguments(call.node)
    )


def _stray_device(sides: dict[Device, list[Operand]], holders: LazyHolders) -> Device:
    """The CPU, unless a module that has moved off a GPU left a tensor there."""
    gpus = [device for device in sides if device != CPU]
    if CPU in sides and not any(_is_left_behind(holders().of_source(sides[gpu][0])) for gpu in gpus):
        return CPU
    return max(gpus, key=lambda gpu: _suspicion(sides[gpu], holders()))


def _by_message(failure: Failure, sides: dict[Device, list[Operand]]) -> Strays:
    """The strays when only one side is at hand, as when DataParallel or NCCL checks what it is given."""
    if not sides or failure.call_name == failed_call.TORCHSCRIPT:
        return Strays()
    ((device, strays),) = sides.items()
    others = [named for named in messages.devices_in(str(failure.error)) if named != device]
    if others:
        return Strays(strays, others[0])
    if device.is_cpu:
        current = torch.cuda.current_device() if torch.cuda.is_initialized() else 0  # without starting CUDA
        return Strays(strays, gpu.numbered(current))
    return Strays()


def _is_left_behind(holding: Holding | None) -> bool:
    """Whether a module keeps the tensor as a plain attribute, and has its parameters elsewhere."""
    if not holding or not holding.modules:
        return False
    module = holding.modules[-1]
    if is_replica(module):
        origin = origins.origin_of(holding.tensor)
        return not (origin and landmarks.REPLICATE.is_in(origin.made.stack))
    state = [operand.value for operand in operands.of_module(module)]
    return bool(state) and all(tensor.device != holding.tensor.device for tensor in state)


def is_replica(module: object) -> bool:
    """Whether a module is one of DataParallel's copies, which keep their parameters as plain attributes."""
    return bool(vars(module).get("_is_replica"))


def _suspicion(side: list[Operand], holders: Holders) -> _Suspicion:
    first = side[0]
    origin, own_holding = first.origin, holders.of(first.value)
    return _Suspicion(
        left_behind_by_module=_is_left_behind(holders.of_source(first)),
        loaded_from_file=bool(origin and origin.handoff_that(RemarkKind.LOADED)),
        sent_to_default_gpu=bool(origin and names_no_gpu(source.site_at(origin.root.position))),
        untrained=not any(operand.is_tensor and operand.value.requires_grad for operand in side),
        outside_modules=not (own_holding and own_holding.modules),
        fewness=-len(side),
        on_first_gpu=first.device == gpu.numbered(0),
    )
