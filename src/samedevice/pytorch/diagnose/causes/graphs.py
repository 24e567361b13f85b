"""Mismatches whose stray was never an argument from Python: inside compiled code, or returned to autograd."""

import re
from collections.abc import Iterator
from typing import Any

from samedevice.model.codes import Code
from samedevice.model.devices import CPU
from samedevice.model.findings import note
from samedevice.model.places import Place
from samedevice.pytorch.diagnose import compiled
from samedevice.pytorch.diagnose.causes import source_clues
from samedevice.pytorch.diagnose.causes.cause import Cause, unknown_cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.tracking import failed_call, origins
from samedevice.runtime import stacks

_TRACED = r"^(?P<file>.+)\((?P<line>\d+)\): (?P<function>\S+)$"
_SCRIPTED = r'File "(?P<file>.+)", line (?P<line>\d+)(?:, in (?P<function>\S+))?'


def explain(evidence: Evidence) -> Cause:
    """The cause for a stray that has no origin, as far as a graph or a `backward` method shows it."""
    call, node = evidence.failure.call, evidence.failure.autograd_node
    cause = None
    if call and call.name == failed_call.TORCHSCRIPT:
        cause = _in_graph(call.args[0].inlined_graph, evidence)
    elif evidence.stray and evidence.failure.traced_node is not None:
        cause = _in_traced_graph(evidence.failure.traced_node, evidence.stray.name)
    elif node is not None and hasattr(node, "_forward_cls"):
        cause = _returned_gradient(node._forward_cls)
    return cause or unknown_cause(Code.DEVICE_MISMATCH)


def cpu_constants(block: Any) -> Iterator[Any]:
    """The nodes of a graph that name the CPU, or hold a CPU tensor that is not a scalar."""
    for node in _nodes(block):
        if node.kind() == "prim::Constant" and node.hasAttribute("value"):
            kind = node.output().type().kind()
            names_cpu = kind == "DeviceObjType" and node.s("value") == "cpu"
            if names_cpu or (kind == "TensorType" and node.t("value").is_cpu and node.t("value").dim()):
                yield node


def factories_without_device(graph: Any) -> Iterator[Any]:
    for node in _nodes(graph):
        is_factory = "Device? device" in node.schema() and "Tensor self" not in node.schema()
        if is_factory and node.namedInput("device").type().kind() == "NoneType":
            yield node


def _nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)


def _in_graph(graph: Any, evidence: Evidence) -> Cause | None:
    for constant in cpu_constants(graph):
        origin = origins.origin_of(constant.t("value")) if constant.kindOf("value") == "t" else None
        places = [origin.made.place if origin else None]
        places += [place_in(use.user.sourceRange()) for use in constant.output().uses()]
        place = next(filter(None, places), None) or source_clues.only_call(
            evidence.failure, "trace", "trace_module"
        )
        remarks = [note("a TorchScript graph keeps the devices and tensors that it was made with")]
        return Cause(Code.STALE_COPY, place, "this line was recorded while it ran on the CPU", remarks)
    for node in factories_without_device(graph):
        if place := place_in(node.sourceRange()):
            return Cause(Code.FACTORY_WITHOUT_DEVICE, place, "a tensor is made here, on the CPU")
    return None


def _in_traced_graph(failing: Any, stray_name: str) -> Cause:
    source = compiled.first_source(next(node for node in failing.all_input_nodes if node.name == stray_name))
    place = None if source.all_input_nodes else place_in(source.meta.get("stack_trace") or "")
    if not place or source.op != "call_function":
        return unknown_cause(
            Code.DEVICE_MISMATCH, "not known inside torch.compile: run with TORCHDYNAMO_DISABLE=1"
        )
    return Cause(Code.FACTORY_WITHOUT_DEVICE, place, "it is made here, on the CPU")


def place_in(text: str) -> Place | None:
    """The user's innermost line in a stack that a graph keeps as text."""
    for found in (*re.finditer(_TRACED, text, re.MULTILINE), *reversed(list(re.finditer(_SCRIPTED, text)))):
        place = stacks.line_place(found["file"], int(found["line"]), found["function"] or "<TorchScript>")
        if place.user and place.source:
            return place
    return None


def _returned_gradient(function: Any) -> Cause | None:
    """The line on which a custom autograd function's `backward` makes a tensor on the CPU."""
    code = getattr(function.backward, "__code__", None)
    for step in origins.all_steps():
        is_new_on_cpu = step.makes_tensor and step.device == CPU and step.source_device != CPU
        if is_new_on_cpu and any(position.code is code for position in step.stack):
            return Cause(Code.FACTORY_WITHOUT_DEVICE, step.place, "`backward` makes a tensor on the CPU here")
    return None
