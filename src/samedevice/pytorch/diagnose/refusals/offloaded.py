"""A weight that `device_map` has offloaded was used outside the call of its module."""

import ast
from types import FrameType

import torch

from samedevice.model.codes import Code
from samedevice.model.devices import META
from samedevice.model.findings import Remark, RemarkKind, note
from samedevice.pytorch import messages
from samedevice.pytorch.diagnose import headline, offloading
from samedevice.pytorch.diagnose.causes import source_clues
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.refusals.record import Recovery, Refusal
from samedevice.pytorch.diagnose.strays import LazyHolders, Strays
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.holders import Holders
from samedevice.runtime import source
from samedevice.runtime.objects import UNKNOWN, evaluate, is_a
from samedevice.syntax import nodes
from samedevice.syntax.sites import Site

_OFFLOADING = ("dispatch_model", "cpu_offload", "disk_offload", "enable_sequential_cpu_offload")


def _placeholders(holders: Holders) -> set[int]:
    return {id(weight.placeholder) for value in holders.objects for weight in offloading.weights_of(value)}


def _is_confirmed(failure: Failure) -> bool:
    given_meta = failure.call and any(operand.device == META for operand in failure.operands)
    is_suspect = given_meta or messages.speaks_of_offloading(failure.message)
    return bool(is_suspect and _placeholders(Holders(failure.frames)))


def _find_strays(failure: Failure, _holders: LazyHolders) -> Strays:
    return Strays([operand for operand in failure.operands if operand.device == META])


def _latest_read(evidence: Evidence) -> Site | None:
    """The last expression that a running function has for such a weight, or for its device."""
    placeholders = _placeholders(evidence.holders)
    for frame in reversed(evidence.failure.frames):
        site = source.site_at(frame.position) if frame.user else None
        if site is None:
            continue
        attributes = [node for node in nodes.own_nodes(site.scope) if isinstance(node, ast.Attribute)]
        for node in reversed([node for node in attributes if node.lineno <= site.node.end_lineno]):
            if id(evaluate(node, frame.live)) in placeholders or _is_meta_device(node, frame.live):
                return site.at(node)
    return None


def _is_meta_device(node: ast.Attribute, frame: FrameType) -> bool:
    """Whether this is a device that was kept from such a weight, or `model.device`."""
    value = evaluate(node, frame)
    if value is not UNKNOWN:
        return type(value) is torch.device and value.type == META.type
    parts = (evaluate(part, frame) for part in ast.walk(node.value)) if node.attr == "device" else ()
    models = (part for part in parts if is_a(part, torch.nn.Module))
    return any(weight.device == META for model in models for weight in operands.of_module(model))


def _find_cause(evidence: Evidence) -> Cause:
    failure = evidence.failure
    remarks = [note("Accelerate brings an offloaded weight to the GPU only while its own module is called")]
    calls = source_clues.calls_to(failure, *_OFFLOADING, keyword="device_map")
    if len(calls) == 1:
        remarks.append(Remark(RemarkKind.SWITCH, "the weights are offloaded here", calls[0].place))
    # Accelerate's own refusal to move the model has a wording, and is about no single weight.
    if read := None if messages.read(failure.message) else _latest_read(evidence):
        text = f"`{read.text}` is read here, where the weight is a placeholder with no values"
        return Cause(Code.OFFLOADED_WEIGHT, read.place, text, remarks, attribute=read.node.attr)
    text = "this line takes the model's weights for ordinary tensors"
    return Cause(Code.OFFLOADED_WEIGHT, evidence.failing_place, text, remarks)


def _headline(evidence: Evidence) -> str:
    subject = headline.stray_name(evidence.stray, evidence) if evidence.stray else "a weight"
    return f"{subject} is on the `meta` device, since the model's weights are offloaded"


OFFLOADED_WEIGHT = Refusal(
    code=Code.OFFLOADED_WEIGHT,
    is_confirmed=_is_confirmed,
    find_strays=_find_strays,
    find_cause=_find_cause,
    headline=_headline,
    recovery=Recovery.LOAD_OFFLOADED,
)
