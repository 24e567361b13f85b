"""Mismatches whose stray was never an argument from Python: inside TorchScript, or returned to autograd."""

import linecache
import re
from collections.abc import Iterator
from typing import Any

from samedevice.findings import wordings
from samedevice.findings.model import Place
from samedevice.pytorch.diagnose.causes.evidence import Cause, Evidence, note
from samedevice.pytorch.diagnose.tracking import origins
from samedevice.session import frames

_TRACED = r"^(?P<file>.+)\((?P<line>\d+)\): (?P<function>\S+)$"
_SCRIPTED = r'File "(?P<file>.+)", line (?P<line>\d+)(?P<function>)'


def explain(evidence: Evidence) -> Cause:
    call, node = evidence.failure.call, evidence.failure.autograd_node
    cause = None
    if call and call.name == "TorchScript":
        cause = _in_graph(call.args[0].inlined_graph)
    elif node is not None and hasattr(node, "_forward_cls"):
        cause = _returned_gradient(node._forward_cls)
    return cause or Cause(wordings.MISMATCH, None, "not known: the tensors met where samedevice cannot see")


def cpu_constants(block: Any) -> Iterator[Any]:
    """The nodes of a graph that name the CPU, or hold a CPU tensor that is not a scalar."""
    for node in _nodes(block):
        if node.kind() == "prim::Constant" and node.hasAttribute("value"):
            kind = node.output().type().kind()
            if kind == "DeviceObjType" and node.s("value") == "cpu":
                yield node
            elif kind == "TensorType" and node.t("value").is_cpu and node.t("value").dim():
                yield node


def _nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)


def _in_graph(graph: Any) -> Cause | None:
    for constant in cpu_constants(graph):
        for use in constant.output().uses():
            if place := _place(use.user):
                remarks = [note("a TorchScript graph keeps the devices and tensors that it was made with")]
                return Cause(
                    "stale-copy", place, "this line was recorded with the CPU as its device", remarks
                )
    for node in _nodes(graph):
        makes_tensor = "Device? device" in node.schema() and "Tensor self" not in node.schema()
        if makes_tensor and node.namedInput("device").type().kind() == "NoneType" and (place := _place(node)):
            return Cause("factory-without-device", place, "a tensor is made here, on the CPU")
    return None


def _place(node: Any) -> Place | None:
    text = node.sourceRange()
    for found in (*re.finditer(_TRACED, text, re.MULTILINE), *re.finditer(_SCRIPTED, text)):
        file, line = found["file"], int(found["line"])
        source = linecache.getline(file, line).rstrip("\n")
        if source and frames.is_users(file):
            return Place(frames.file_label(file), line, found["function"] or "<TorchScript>", source=source)
    return None


def _returned_gradient(function: Any) -> Cause | None:
    """A custom autograd function's `backward` made its result on the CPU."""
    code = getattr(function.backward, "__code__", None)
    for step in origins.all_steps():
        if step.device == "cpu" != step.source_device and any(each.code is code for each in step.stack):
            return Cause("factory-without-device", step.place, "`backward` makes a tensor on the CPU here")
    return None
