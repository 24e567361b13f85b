"""Failures inside `DataParallel`, which go away if its module is called without replicas."""

import torch

from samedevice.model.codes import Code
from samedevice.model.findings import advice, note
from samedevice.model.places import Place, innermost_user
from samedevice.pytorch import landmarks
from samedevice.pytorch.diagnose import strays
from samedevice.pytorch.diagnose.causes import wrappers
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.refusals.record import Recovery, Refusal, no_strays
from samedevice.pytorch.tracking import operands
from samedevice.runtime import source
from samedevice.runtime.objects import evaluate, is_a
from samedevice.runtime.stacks import Frame
from samedevice.syntax import nodes
from samedevice.syntax.sites import Site

_LISTING_PARAMETERS = ("parameters", "named_parameters")


def request_for_parameters(frames: list[Frame]) -> Site | None:
    """The call of a replica's `parameters()` that the innermost of these frames depends on, if any."""
    frame = next(
        (frame for frame in reversed(frames) if not landmarks.LAYERS.matches(frame.position.code)), None
    )
    site = source.site_at(frame.position) if frame else None
    if not (frame and site):
        return None
    used = nodes.names_in(site.statement)
    definitions = [
        site.at(value)
        for node in nodes.own_nodes(site.scope)
        for target, value in nodes.assigned(node)
        if nodes.dotted(target) in used
    ]
    for call in (call for part in (site.at(site.statement), *definitions) for call in part.calls()):
        if nodes.method(call.node) in _LISTING_PARAMETERS:
            owner = evaluate(nodes.receiver(call.node), frame.live)
            if is_a(owner, torch.nn.Module) and strays.is_replica(owner):
                return call
    return None


def _where_parameters_are_listed(evidence: Evidence) -> Cause:
    request = request_for_parameters(evidence.failure.frames)
    is_in_sight = request is not None and evidence.failure.stack[-1].user
    place = request.place if request and is_in_sight else evidence.failing_place
    remarks = [note("a replica keeps its weights as plain attributes, such as `self.layer.weight`")]
    return Cause(Code.REPLICA_PARAMETERS, place, "this asks a replica for its parameters", remarks)


def _where_wrapper_is_called(evidence: Evidence) -> Cause:
    if padding := _padding_of_results(evidence.failure):
        text = "each replica pads here to its own longest sequence, so their results differ in length"
        return Cause(
            Code.REPLICA_SPLIT, padding, text, [advice("Pass the batch's length as `total_length`.")]
        )
    stack = evidence.failure.stack
    inside = [index for index, position in enumerate(stack) if landmarks.DATA_PARALLEL.matches(position.code)]
    caller = innermost_user(stack[: inside[0]] if inside else stack)
    text = "the arguments are split here along their first dimension, and the results joined along it"
    return Cause(
        Code.REPLICA_SPLIT, caller.place if caller else None, text, [note(_splits(evidence.failure))]
    )


def _padding_of_results(failure: Failure) -> Place | None:
    """The call of `pad_packed_sequence` behind the results that could not be joined, if there is one."""
    results = operands.within(*failure.frames[-1].live.f_locals.values())
    steps = (step for result in results if result.origin for step in result.origin.steps)
    return next((step.place for step in steps if step.function == "_pad_packed_sequence"), None)


def _splits(failure: Failure) -> str:
    """Which of the wrapper's arguments were cut, and which were not."""
    calls = [call.f_locals for call in failure.module_calls]
    given = next((call for call in calls if is_a(call.get("self"), torch.nn.DataParallel)), {})
    named = [(f"argument {number}", value) for number, value in enumerate(given.get("args", ()), 1)]
    named += [(f"`{name}`", value) for name, value in given.get("kwargs", {}).items()]
    shapes = [f"{name} of shape {list(value.shape)}" for name, value in named if is_a(value, torch.Tensor)]
    return f"it splits {', '.join(shapes) or 'tensors'}; a list or a number goes whole to each replica"


def _is_for_wrapper_to_say(_failure: Failure) -> bool:
    """Only `diagnose/replicas.py` can confirm these, as it has the wrapper's arguments."""
    return False


REPLICA_PARAMETERS = Refusal(
    code=Code.REPLICA_PARAMETERS,
    is_confirmed=_is_for_wrapper_to_say,
    find_strays=no_strays,
    find_cause=_where_parameters_are_listed,
    headline=lambda _evidence: (
        "`parameters()` is empty in the replicas that `DataParallel` makes for each GPU"
    ),
    remarks=wrappers.where_built,
    recovery=Recovery.NONE,
)

REPLICA_SPLIT = Refusal(
    code=Code.REPLICA_SPLIT,
    is_confirmed=_is_for_wrapper_to_say,
    find_strays=no_strays,
    find_cause=_where_wrapper_is_called,
    headline=lambda _evidence: "the module works on the whole batch, but not on `DataParallel`'s parts of it",
    remarks=wrappers.where_built,
    recovery=Recovery.NONE,
)
