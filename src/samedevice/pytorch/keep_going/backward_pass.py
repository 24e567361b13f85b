"""Carrying on within a backward pass, which cannot be made again once it has failed."""

import sys
from types import FrameType
from typing import Any

import torch

from samedevice.model.codes import Code
from samedevice.model.devices import Device
from samedevice.pytorch import engine_errors, messages
from samedevice.pytorch.diagnose import finding, recognition, review
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.keep_going.tally import Tally
from samedevice.pytorch.messages import Reading
from samedevice.pytorch.tracking.operands import Operand
from samedevice.runtime import internal_errors
from samedevice.runtime.journal import journal

_known: dict[object, Tally] = {}  # by the stack of the forward pass, and the error's text
journal.on_fresh_start.add(_known.clear)


def install() -> None:
    engine_errors.waivers.append(_waive)


def _waive(refusal: Exception) -> bool:
    """Record what the virtual GPU refuses in a backward pass, and have it go on all the same."""
    node = torch._C._current_autograd_node()
    with internal_errors.contained(f"examine a {type(refusal).__name__}"):
        return node is not None and _record(refusal, node, [], sys._getframe())
    return False


def move_gradient(node: Any, position: int, gradient: Operand, gpu: Any, caller: FrameType) -> bool:
    """The `returned_gradients.Handler`. It records the error that autograd is about to raise."""
    error = RuntimeError(
        f"Function {node.name()} returned an invalid gradient at index {position} - "
        f"expected device {Device.of(gpu)} but got {gradient.device}"
    )
    return _record(error, node, [gradient], caller)


def _record(error: Exception, node: Any, given: list[Operand], caller: FrameType) -> bool:
    frames = recognition.frames_unless_expected(error, caller)
    if not frames:
        return False
    reading = messages.read(str(error)) or Reading(Code.UNSUPPORTED_OPERATOR)
    failure = Failure(error, reading, frames, None, given, autograd_node=node)
    key = (tuple(failure.forward_stack), str(error))
    if key not in _known:
        with recognition.undisturbed():
            if not review.admits_failure(failure):
                return False
            _known[key] = Tally(finding.describe(failure))
    _known[key].add()
    return True
