"""Deciding which of a failing call's operands are in the wrong place."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass

import torch

from samedevice.model.codes import Code
from samedevice.pytorch.diagnose import syntax
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.tracking.failed_call import Call
from samedevice.pytorch.tracking.holders import Holders, Holding
from samedevice.pytorch.tracking.moved_leaves import is_moved_leaf
from samedevice.pytorch.tracking.operands import Operand

# Parameters that stay on the CPU beside GPU tensors.
_ON_CPU_BY_DESIGN = (
    "batch_sizes",
    "lengths",
    "input_lengths",
    "target_lengths",
    "tensor_indices_or_sections",
)
_INDEXING = ("__getitem__", "__setitem__", "index_put", "index_put_")


@dataclass
class Verdict:
    strays: list[Operand]
    wanted: str | None  # the device that they should be on
    anchor: Operand | None = None  # an operand that is there


def judge(failure: Failure, holders: Callable[[], Holders]) -> Verdict:
    on_gpu = [each for each in failure.operands if each.on_gpu and not each.is_generator]
    match failure.kind:
        case Code.DEVICE_MISMATCH:
            return _judge_mismatch(failure, holders)
        case Code.NUMPY_CONVERSION | Code.CUDA_IN_FORK:
            return Verdict(on_gpu, "cpu")
        case Code.MUST_BE_ON_CPU:
            return Verdict([each for each in on_gpu if each.name in _ON_CPU_BY_DESIGN] or on_gpu, "cpu")
        case Code.MOVED_PARAMETER:
            return Verdict(list(filter(is_moved_leaf, failure.operands))[-1:], None)
        case Code.GENERATOR_DEVICE:
            tensor = next((each for each in failure.operands if each.is_tensor), None)
            wanted = (
                "cpu" if "Expected a 'cpu'" in str(failure.error) else tensor.device if tensor else "cuda"
            )
            return Verdict([each for each in failure.operands if each.is_generator], wanted, tensor)
    return Verdict([], None)


def _judge_mismatch(failure: Failure, holders: Callable[[], Holders]) -> Verdict:
    sides: dict[str, list[Operand]] = {}
    for operand in at_odds(failure.operands, failure.call):
        sides.setdefault(operand.device, []).append(operand)
    if len(sides) < 2:
        return _judge_by_message(failure, sides)
    if "cpu" in sides and not any(
        _is_left_behind(holders().of_source(side[0])) for d, side in sides.items() if d != "cpu"
    ):
        stray_device = "cpu"
    else:
        stray_device = max((d for d in sides if d != "cpu"), key=lambda d: _suspicion(sides[d], holders()))
    strays = sides.pop(stray_device)
    anchor = next(iter(sides.values()))[0]
    return Verdict(strays, anchor.device, anchor)


def at_odds(given: list[Operand], call: Call | None) -> list[Operand]:
    """The operands that must share a device."""
    placed = [each for each in given if not each.is_generator]
    excused: set[Operand] = {each for each in placed if each.name in _ON_CPU_BY_DESIGN}
    if call and call.name in _INDEXING and placed[0].on_gpu:
        excused |= {each for each in placed if each.name.startswith("indices")}
    scalars = {each for each in placed if each.is_tensor and each.value.dim() == 0}
    for left_out in (excused | scalars, excused):  # most operators take a CPU scalar
        rest = [each for each in placed if each.on_gpu or each not in left_out]
        if len({each.device for each in rest}) > 1:
            return rest
    return placed


def _judge_by_message(failure: Failure, sides: dict[str, list[Operand]]) -> Verdict:
    """Only one side is at hand, as when DataParallel or NCCL checks what it is given."""
    if not sides or (failure.call and failure.call.name == "TorchScript"):
        return Verdict([], None)
    ((device, strays),) = sides.items()
    named = [each for each in re.findall(r"\bcuda:\d+|\bcpu\b", str(failure.error)) if each != device]
    if not named and device != "cpu":
        return Verdict([], None)
    return Verdict(strays, named[0] if named else f"cuda:{torch.cuda.current_device()}")


def _is_left_behind(holding: Holding | None) -> bool:
    """Whether a module keeps the tensor as a plain attribute, and has its parameters elsewhere."""
    if not holding or not holding.modules:
        return False
    module = holding.modules[-1]
    if vars(module).get("_is_replica"):  # DataParallel's copies keep their parameters as attributes
        origin = Operand("", holding.tensor).origin
        return not (
            origin and any(position.is_in("nn/parallel/replicate.py") for position in origin.made.stack)
        )
    state = [*module.parameters(), *module.buffers()]
    return bool(state) and all(each.device != holding.tensor.device for each in state)


def _suspicion(side: list[Operand], holders: Holders) -> tuple[object, ...]:
    """Of tensors on different GPUs, those with the greatest are the strays."""
    first = side[0]
    holding, origin = holders.of_source(first), first.origin
    return (
        _is_left_behind(holding),
        bool(origin and origin.handoff and origin.handoff.handoff_kind == "loaded"),
        bool(origin and names_no_gpu(syntax.node_at(origin.root.position))),
        not any(each.is_tensor and each.value.requires_grad for each in side),
        not ((own := holders.of(first)) and own.modules),
        -len(side),
        first.device == "cuda:0",
    )


def names_no_gpu(call: syntax.Node | None) -> bool:
    """Whether a call says `.cuda()` or `"cuda"`, and so leaves the choice of GPU to the default."""
    if not call or not isinstance(call.tree, ast.Call):
        return False
    values = [*call.tree.args, *(keyword.value for keyword in call.tree.keywords)]
    bare = syntax.last_name(call.tree) == "cuda" and not call.tree.args
    return bare or any(isinstance(value, ast.Constant) and value.value == "cuda" for value in values)
