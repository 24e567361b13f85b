"""Finding the tensors, storages and generators that a failure is about."""

import ast

import torch

from samedevice.pytorch import landmarks
from samedevice.pytorch.diagnose import backward, compiled, quantized
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.tracking import failed_call, operands
from samedevice.pytorch.tracking.operands import Operand
from samedevice.runtime.objects import evaluate, is_a
from samedevice.runtime.stacks import Frame
from samedevice.syntax import nodes


def find(failure: Failure) -> None:
    """Fill in a failure's operands, and the node of autograd's or Dynamo's graph that it arose in."""
    call = failure.call
    if call is None:
        failure.autograd_node = torch._C._current_autograd_node()
        failure.traced_node = compiled.failing_node(failure.frames)
        if failure.traced_node is None:
            failure.operands = quantized.operands_at_odds(failure) or _in_frame(failure.frames[-1], failure)
        else:
            failure.operands = compiled.operands_of(failure.traced_node)
    elif call.name == failed_call.BACKWARD:
        failure.autograd_node, failure.operands = backward.failing_node(call, str(failure.error))
    else:
        failure.autograd_node = call.autograd_node
        failure.operands = operands.of_call(call) + _state_of_scripted_module(failure)


def find_nearest_on_gpu(failure: Failure) -> None:
    """As `find`, for an error that is raised where CUDA starts, some way below the tensor that needed it."""
    found = operands.of_call(failure.call) if failure.call else []
    for frame in reversed(failure.frames):
        if not any(operand.on_gpu for operand in found):
            found = _in_frame(frame, failure)
        if frame.user:
            break
    failure.operands = [operand for operand in found if operand.on_gpu]


def _state_of_scripted_module(failure: Failure) -> list[Operand]:
    innermost = failure.frames[-1] if failure.call_name == failed_call.TORCHSCRIPT else None
    if innermost and landmarks.MODULE_CALL.matches(innermost.position.code):
        return operands.of_module(innermost.live.f_locals["self"])
    return []


def _in_frame(frame: Frame, failure: Failure) -> list[Operand]:
    """The operands of an error that Python code raised, or a function that we do not watch."""
    if frame.user:
        parts = ast.walk(failure.site.node) if failure.site else ()
        named = {nodes.called_name(part): evaluate(part, frame.live) for part in parts}
    else:
        named = _library_variables(frame)
    by_value: dict[int, Operand] = {}
    for operand in operands.flatten(named.items()):
        by_value.setdefault(id(operand.value), operand)  # a parameter comes before the locals that repeat it
    if not by_value and is_a(named.get("module"), torch.nn.Module):
        return operands.of_module(named["module"])
    return list(by_value.values())


def _library_variables(frame: Frame) -> dict[str, object]:
    """A library's frame holds little but the operands."""
    named = dict(frame.live.f_locals)
    (parameter,) = landmarks.DATA_PARALLEL_CHECK.variables
    if landmarks.DATA_PARALLEL_CHECK.matches(frame.position.code) and parameter in named:
        return {"parameter": named[parameter]}  # its inputs may be anywhere
    if type(named.get("kwargs")) is dict:
        named |= named["kwargs"]
    return named
