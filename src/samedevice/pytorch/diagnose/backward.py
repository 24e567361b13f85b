"""Finding the autograd node that a backward pass failed in. PyTorch does not say."""

import re
from collections.abc import Iterator
from typing import Any

from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.failed_call import Call
from samedevice.pytorch.tracking.operands import Operand


def failing_node(call: Call, message: str) -> tuple[Any, list[Operand]]:
    """The node, if the graph shows which, and the tensors that were at odds."""
    given = [each for each in operands.of_call(call) if each.name.startswith(("outputs", "grad_outputs"))]
    outputs, gradients = call.args[1:3]
    if any(
        operands.is_a(g, type(o)) and g.device != o.device for o, g in zip(outputs, gradients, strict=False)
    ):
        return None, given
    named = re.search(r"Function (\w+) returned an invalid gradient", message)
    nodes = sorted(_graph(given), key=lambda node: -node._sequence_nr())  # the order in which they run
    for node in nodes:
        saved = list(operands.flatten(_saved(node)))
        devices = {each.device for each in saved if each.is_tensor and each.value.dim()}
        devices |= {
            str(each.device) for each in getattr(node, "_input_metadata", ()) if hasattr(each, "device")
        }
        if named and node.name() == named[1]:
            return node, []
        if not named and len(devices) > 1:
            return node, saved
    return None, []


def _graph(outputs: list[Operand]) -> set[Any]:
    nodes: set[Any] = set()
    pending = [each.value.grad_fn for each in outputs]
    while pending:
        node = pending.pop()
        if node is not None and node not in nodes:
            nodes.add(node)
            pending += [following for following, _ in node.next_functions]
    return nodes


def _saved(node: Any) -> Iterator[tuple[str, Any]]:
    for name in dir(node):
        if name.startswith("_saved_"):
            try:
                yield name.removeprefix("_saved_"), getattr(node, name)
            except RuntimeError:  # freed: this node has run
                return
