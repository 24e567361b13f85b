"""Deciding whether an error is a device error: one that only a machine with a GPU raises."""

import ast
import functools
import itertools
import re
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple, final

import torch

from samedevice.model import ownership
from samedevice.model.codes import Code
from samedevice.pytorch import messages
from samedevice.pytorch.diagnose import backward, compiled, rerun, syntax
from samedevice.pytorch.tracking import failed_call, moved_leaves, operands
from samedevice.pytorch.tracking.operands import Operand, is_a
from samedevice.pytorch.tracking.origins import Position

# These two are mismatches, whose cause we work out for ourselves.
_KINDS = {Code.OPTIMIZER_STATE: Code.DEVICE_MISMATCH, Code.WRONG_GPU: Code.DEVICE_MISMATCH}
# An error that quotes a worker's has been examined in the worker.
_QUOTED_TRACEBACK = "Traceback (most recent call last)"


class Frame(NamedTuple):
    live: FrameType
    position: Position  # where it was at the error


@final
@dataclass
class Failure:
    error: BaseException
    kind: str  # a code. For a mismatch, the cause will give a better one
    frames: list[Frame]  # outermost first, without samedevice's own
    call: failed_call.Call | None
    operands: list[Operand] = field(default_factory=list)
    autograd_node: Any = None  # the one whose backward failed
    traced_node: Any = None  # the one of torch.compile's graph that failed

    @functools.cached_property
    def stack(self) -> list[Position]:
        return [frame.position for frame in self.frames]

    @functools.cached_property
    def user_frame(self) -> Frame | None:
        return next((frame for frame in reversed(self.frames) if frame.position.user), None)

    @functools.cached_property
    def node(self) -> syntax.Node | None:
        """The user's expression that failed."""
        return self.user_frame and syntax.node_at(self.user_frame.position)

    @property
    def module_calls(self) -> list[FrameType]:
        return [frame.live for frame in self.frames if frame.position.runs_module]


def frames_of(error: BaseException) -> list[Frame]:
    found, entry = [], error.__traceback__
    while entry:
        if not ownership.is_ours(entry.tb_frame.f_code.co_filename):
            found.append(Frame(entry.tb_frame, Position(entry.tb_frame.f_code, entry.tb_lasti)))
        entry = entry.tb_next
    return found


def frames_around(frame: FrameType | None) -> list[Frame]:
    """`frame` and its callers, outermost first."""
    found = []
    while frame:
        if not ownership.is_ours(frame.f_code.co_filename):
            found.append(Frame(frame, Position(frame.f_code, frame.f_lasti)))
        frame = frame.f_back
    return found[::-1]


def frames_leading_to(error: BaseException) -> list[Frame]:
    """The traceback. If a library caught the error before it reached the user's code, its callers too."""
    found = frames_of(error)
    if not found or any(frame.position.user for frame in found):
        return found
    callers = frames_around(found[0].live.f_back)
    return [*itertools.dropwhile(lambda frame: not frame.position.user, callers), *found]


def recognise(error: BaseException, stack: list[Frame]) -> Failure | None:
    call, message = failed_call.call_of(error), _message(error)
    reading = messages.read(message)
    failure = Failure(error, _KINDS.get(reading.code, reading.code) if reading else "", stack, call)
    if is_a(error, torch.cuda.OutOfMemoryError) and "CUDA" in message:
        failure.kind = Code.OUT_OF_MEMORY
        return failure
    if not call and not reading:
        return _from_moved_leaf(failure, message)
    if not call and (not stack or _raised_by_user(stack[-1].position) or _QUOTED_TRACEBACK in message):
        return None
    failure.autograd_node = call and call.autograd_node
    failure.operands = _operands(failure)
    if reading:
        return failure if _is_confirmed(failure, reading) else None
    devices = {each.device for each in failure.operands if each.is_tensor and each.value.dim()}
    if (
        call
        and len(devices) > 1
        and re.search("(?i)device|cuda|cpu|gpu", message)
        and rerun.passes_on_cpu(call)
    ):
        failure.kind = Code.DEVICE_MISMATCH  # in a wording that we do not know
        return failure if any(each.on_gpu for each in failure.operands) and "meta" not in devices else None
    return None


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _raised_by_user(position: Position) -> bool:
    node = syntax.node_at(position) if position.user else None
    return bool(node and isinstance(node.tree, ast.Raise))


def _operands(failure: Failure) -> list[Operand]:
    call = failure.call
    if (
        failure.kind == Code.CUDA_IN_FORK
    ):  # raised where CUDA starts, some way below the tensor that needed it
        return _nearest_on_gpu(failure)
    if call and call.name == "run_backward":
        failure.autograd_node, found = backward.failing_node(call, str(failure.error))
        return found
    if call and call.name == "TorchScript":
        running = failure.module_calls[-1:] if failure.stack[-1].runs_module else []
        state = [each for frame in running for each in operands.of_module(frame.f_locals["self"])]
        return operands.of_call(call) + state
    if call:
        return operands.of_call(call)
    failure.traced_node = compiled.failing_node([frame.live for frame in failure.frames])
    if failure.traced_node is not None:
        return compiled.operands_of(failure.traced_node)
    return _in_frame(failure.frames[-1], failure)


def _nearest_on_gpu(failure: Failure) -> list[Operand]:
    found = operands.of_call(failure.call) if failure.call else []
    for frame in reversed(failure.frames):
        found = found if any(each.on_gpu for each in found) else _in_frame(frame, failure)
        if frame.position.user:
            break
    return [each for each in found if each.on_gpu]


def _in_frame(frame: Frame, failure: Failure) -> list[Operand]:
    """For an error raised by Python code, or by a function that we do not watch."""
    if frame.position.user:
        parts = ast.walk(failure.node.tree) if failure.node else ()
        named = {syntax.last_name(part): syntax.evaluate(part, frame.live) for part in parts}
    else:  # a library's frame holds little but the operands
        named = dict(frame.live.f_locals)
        if frame.position.is_in("nn/parallel/data_parallel.py") and "t" in named:
            named = {"parameter": named["t"]}  # its inputs may be anywhere
        elif type(named.get("kwargs")) is dict:
            named |= named["kwargs"]
    by_value: dict[int, Operand] = {}
    for operand in operands.flatten(named.items()):
        by_value.setdefault(id(operand.value), operand)  # a parameter comes before the locals that repeat it
    found = list(by_value.values())
    if not found and is_a(named.get("module"), torch.nn.Module):
        return operands.of_module(named["module"])
    return found


def _is_confirmed(failure: Failure, reading: messages.Reading) -> bool:
    """Whether the circumstances bear the wording out."""
    call = failure.call
    devices = {each.device for each in failure.operands}
    named = set(map(str, reading.devices))
    on_gpu = any(each.on_gpu for each in failure.operands)
    match failure.kind:
        case Code.DEVICE_MISMATCH:
            if "meta" in devices | named:
                return False
            if on_gpu and len(devices) > 1:
                return True
            names_gpu = any(device.startswith("cuda") for device in named)
            # A kernel that wants a GPU, and is given CPU tensors alone, fails on a laptop too.
            return names_gpu and (on_gpu or not re.search("must be a CUDA tensor|Triton", str(failure.error)))
        case Code.UNSUPPORTED_DTYPE | Code.UNSUPPORTED_OPERATOR if call and call.is_repeatable:
            return on_gpu and rerun.passes_on_cpu(call)
        case Code.MUST_BE_ON_CPU:
            return on_gpu or reading.certain
        case Code.LEGACY_CONSTRUCTOR | Code.GENERATOR_DEVICE | Code.NUMPY_CONVERSION:
            return "cuda" in str(failure.error).lower()
        case Code.MOVED_PARAMETER:
            return any(map(moved_leaves.is_moved_leaf, failure.operands))
        case Code.MISSING_DEVICE_ATTRIBUTE:
            return failure.stack[-1].is_in("nn/modules/module.py", "__getattr__")
        case Code.CUDA_IN_FORK:
            return reading.certain or torch.cuda._is_in_bad_fork()
    return reading.certain


def _from_moved_leaf(failure: Failure, message: str) -> Failure | None:
    if re.search("'NoneType'|empty parameter list", message) and failure.node and failure.user_frame:
        failure.kind = Code.MOVED_PARAMETER
        failure.operands = moved_leaves.behind(message, failure.node.tree, failure.user_frame.live)
    return failure if failure.operands else None
