"""Whether a bug is an installed library's, and on which of its lines.

The rules for causes are asked a second time, as the library's maintainer would ask them. A cause that then
lies in the library is its fault only if the user had done their part.
"""

import ast
import dataclasses
import importlib.metadata
import os
import sys
from types import ModuleType
from typing import Any

import torch

from samedevice.model import ownership
from samedevice.model.codes import Code
from samedevice.model.findings import Finding, Remark, RemarkKind, advice
from samedevice.model.places import Place, innermost_user, same_line
from samedevice.pytorch import gpu
from samedevice.pytorch.diagnose import refusals, ways_round
from samedevice.pytorch.diagnose.causes import source_clues
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.tracking import operands, origins
from samedevice.runtime import source
from samedevice.runtime.objects import evaluate, is_a
from samedevice.runtime.stacks import Position
from samedevice.syntax import nodes

# A line that does this fails with any tensor on a GPU, or a class that does cannot be moved.
_WRONG_FOR_ANY_CALLER = (
    Code.CONSTANT_OVERFLOW,
    Code.HALF_OVERFLOW,
    Code.LEGACY_CONSTRUCTOR,
    Code.MOVED_PARAMETER,
    Code.NONDETERMINISTIC_OPERATOR,
    Code.NUMPY_CONVERSION,
    Code.REPLICA_CLOSURE,
    Code.REPLICA_PARAMETERS,
    Code.RESULT_LAYOUT,
    Code.UNREGISTERED_MODULE,
    Code.UNSUPPORTED_DTYPE,
    Code.UNSUPPORTED_OPERATOR,
)
# A tensor that is made like this is a mistake if the library could see where the user's tensors were.
_WRONG_BESIDE_GPU_TENSORS = (
    Code.CREATED_AFTER_MOVE,
    Code.FACTORY_WITHOUT_DEVICE,
    Code.GENERATOR_DEVICE,
    Code.INPUT_NOT_MOVED,
    Code.MOVED_TO_CPU,
    Code.MUST_BE_ON_CPU,
    Code.WRONG_GPU,
)


def add_fault(finding: Finding, users_view: Evidence) -> None:
    """Give the finding its `library_cause`, with the release and a way round, if a library is at fault."""
    if not _involves_library(users_view):
        return
    with ownership.as_maintainer():
        failure = dataclasses.replace(users_view.failure)  # without what it has cached
        evidence = Evidence(failure, refusals.of(failure.code).find_strays, users_view.holders)
        cause = refusals.cause_of(evidence)
        maker = innermost_user(cause.stack)
    if not (cause.place and ownership.library_of(cause.place.file) and _is_at_fault(cause, maker, evidence)):
        return
    finding.library_cause = cause.place
    text = f"the bug is in {release_of(cause.place)}, not in your code: {cause.text}"
    finding.remarks[:0] = [Remark(RemarkKind.LIBRARY, text, cause.place)]
    way_round = ways_round.describe(cause, evidence, is_result=_has_returned(cause, evidence))
    finding.remarks.append(advice(way_round))


def _involves_library(evidence: Evidence) -> bool:
    steps = evidence.origin.history if evidence.origin else ()
    stacks = [evidence.failure.stack, evidence.failure.forward_stack, *(step.stack for step in steps)]
    if evidence.failure.code is Code.HALF_OVERFLOW:  # which may have happened anywhere
        return True
    return any(map(_is_in_library, stacks)) or _is_called_back(evidence)


def _is_in_library(stack: list[Position]) -> bool:
    """Only what the user's innermost line has called counts. A test runner or a trainer is a library too."""
    for position in reversed(stack):
        if position.user:
            return False
        if ownership.library_of(position.code.co_filename):
            return True
    return False


def _is_called_back(evidence: Evidence) -> bool:
    """Whether a library's module is running one of the user's, which it may have kept from moving."""
    forwards = [position.code for position in evidence.failure.stack if position.code.co_name == "forward"]
    return any(ownership.library_of(code.co_filename) for code in forwards)


def _is_at_fault(cause: Cause, maker: Position | None, evidence: Evidence) -> bool:
    assert cause.place
    if not _imports_torch(cause.place):  # as NumPy and Matplotlib do not, and so promise nothing about GPUs
        return False
    if _does_nothing_itself(cause.place):
        return False
    if cause.code is Code.STALE_DEVICE:  # any other object keeps the device that the user has given it
        return is_a(cause.owner, torch.nn.Module)
    if cause.code is Code.OFFLOADED_WEIGHT:  # only a line that reads the weight, and not Accelerate's own
        return bool(cause.attribute) and ownership.library_of(cause.place.file) != "accelerate"
    if cause.code is Code.UNEXPECTED_HALF:  # outside autocast, it is the user who hands in half precision
        return gpu.is_under_autocast() or evidence.failure.is_in_backward
    if cause.code is Code.UNSUPPORTED_DTYPE and evidence.failure.objection:
        return False  # it is the user who chooses both flash attention and the model's dtype
    if cause.code in _WRONG_FOR_ANY_CALLER:
        return True
    if maker and same_line(maker.place, cause.place) and _takes_device_from_caller(maker):
        return False
    if cause.code in (Code.LEFT_BEHIND_ATTRIBUTE, Code.STALE_COPY):
        return not (evidence.origin and evidence.origin.handoff)
    if cause.code not in _WRONG_BESIDE_GPU_TENSORS or not cause.stack:
        return False
    if _has_returned(cause, evidence):
        # A function may be meant to hand its result to the CPU, but a module keeps to its input's device.
        is_meant = cause.code is Code.MOVED_TO_CPU and not _was_module_call(cause, evidence)
        return not is_meant and _was_given_gpu_tensors(cause, evidence)
    return not (evidence.origin and evidence.origin.handoff)


def _imports_torch(place: Place) -> bool:
    imports = source.document_of(place.file).imports.values()
    return any(name.partition(".")[0] == "torch" for name in imports)


def _does_nothing_itself(place: Place) -> bool:
    """Whether the line raises the error on purpose, or is like a wrapper's `self.module(*args, **kwargs)`."""
    match source.document_of(place.file).node_around(place.span) if place.span else None:
        case ast.Raise() | ast.Assert():
            return True
        case ast.Call(args=[ast.Starred()] | [_, ast.Starred()]) as call:
            return nodes.keyword(call, None) is not None
    return False


def _takes_device_from_caller(maker: Position) -> bool:
    """Whether the library made the tensor on a device that it was told, or that one of its inputs was on."""
    call = source.site_at(maker)
    device = source_clues.device_argument(call) if call else None
    return device is not None and bool(nodes.names_in(device.node) - {"torch", "torch.device"})


def _has_returned(cause: Cause, evidence: Evidence) -> bool:
    """Whether the user's call, within which the library made the stray, was over by the failure."""
    entry = innermost_user(cause.stack)
    return entry is not None and entry.place not in [position.place for position in evidence.failure.stack]


def _values_at_entry(cause: Cause, evidence: Evidence) -> list[Any]:
    """What the user's call into the library names, its callee first, if that function is still running."""
    entry = innermost_user(cause.stack)
    call = source.site_at(entry)
    frame = evidence.failure.frame_of(entry.code) if entry else None
    if not (frame and call and isinstance(call.node, ast.Call)):
        return []
    parts = [call.node.func, *(part for given in nodes.arguments(call.node) for part in ast.walk(given))]
    return [evaluate(part, frame) for part in parts]


def _was_module_call(cause: Cause, evidence: Evidence) -> bool:
    return any(is_a(callee, torch.nn.Module) for callee in _values_at_entry(cause, evidence)[:1])


def _was_given_gpu_tensors(cause: Cause, evidence: Evidence) -> bool:
    """Whether the user's call names a tensor on a GPU, or the library computed on one within it."""
    if any(tensor.on_gpu for tensor in operands.within(*_values_at_entry(cause, evidence))):
        return True
    entry = innermost_user(cause.stack)
    steps = (step for step in origins.all_steps() if step.source_device and step.source_device.is_gpu)
    return any(step.position == entry for step in steps)


def release_of(place: Place) -> str:
    """`torchmetrics 1.8.2`, or else the package's name alone."""
    path = os.path.realpath(place.file)
    name = ownership.installed_name(path) or path
    for distribution in importlib.metadata.distributions(path=[path.removesuffix(name)]):
        if f"\n{name}," in f"\n{distribution.read_text('RECORD')}":
            return f"{distribution.name} {distribution.version}"
    package = ownership.library_of(place.file) or name
    module = sys.modules.get(package)
    version = vars(module).get("__version__") if type(module) is ModuleType else None
    return f"{package} {version}" if type(version) is str else package
