"""Finding the autograd node that a backward pass failed in. PyTorch does not say."""

from collections.abc import Iterator
from typing import Any

from samedevice.model.devices import Device
from samedevice.pytorch import engine_errors, messages
from samedevice.pytorch.tracking import operands, returned_gradients
from samedevice.pytorch.tracking.failed_call import FailedCall
from samedevice.pytorch.tracking.operands import Operand
from samedevice.runtime.objects import is_a


def failing_node(call: FailedCall, message: str) -> tuple[Any, list[Operand]]:
    """The node, if the graph shows which, and the tensors that were at odds."""
    given = [
        operand for operand in operands.of_call(call) if operand.name.startswith(("outputs", "grad_outputs"))
    ]
    outputs, gradients = call.args[1:3]
    for output, gradient in zip(outputs, gradients, strict=False):
        if is_a(gradient, type(output)) and gradient.device != output.device:
            return None, given  # it failed before any node ran
    in_running_order = sorted(
        _graph([output.value.grad_fn for output in given]), key=lambda node: -node._sequence_nr()
    )
    if (raised := engine_errors.behind(message)) and raised.autograd_node is not None:
        for node in in_running_order:
            if node._sequence_nr() == raised.autograd_node:
                return node, list(operands.flatten(_saved(node)))
    if blamed := messages.node_with_invalid_gradient(message):
        named = [node for node in in_running_order if node.name() == blamed]
        for node in named:
            if gradient := returned_gradients.left_on_cpu_by(node):
                return node, [gradient]
        return next(iter(named), None), []
    for node in in_running_order:
        saved = list(operands.flatten(_saved(node)))
        if len(operands.tensor_devices(saved) | _gradient_devices(node)) > 1:
            return node, saved
    return None, []


def weights_behind(node: Any) -> list[Any]:
    """The leaves that a node's gradients go on to."""
    return [following.variable for following in _graph([node]) if hasattr(following, "variable")]


def _graph(roots: list[Any]) -> set[Any]:
    nodes: set[Any] = set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node is not None and node not in nodes:
            nodes.add(node)
            pending += [following for following, _ in node.next_functions]
    return nodes


def _gradient_devices(node: Any) -> set[Device]:
    """Where a node gets its gradients, in the releases that tell."""
    inputs = getattr(node, "_input_metadata", ())
    return {Device.of(metadata.device) for metadata in inputs if hasattr(metadata, "device")}


def _saved(node: Any) -> Iterator[tuple[str, Any]]:
    for name in dir(node):
        if name.startswith("_saved_"):
            try:
                yield name.removeprefix("_saved_"), getattr(node, name)
            except RuntimeError:  # freed: this node has run
                return
