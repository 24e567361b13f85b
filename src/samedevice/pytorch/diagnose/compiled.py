"""Errors that torch.compile meets while it traces. Its tensors are fakes, with no origins."""

from typing import Any

from samedevice.pytorch import landmarks
from samedevice.pytorch.tracking.operands import Operand
from samedevice.runtime.stacks import Frame


def failing_node(frames: list[Frame]) -> Any:
    """The node of Dynamo's graph that was being tried, if the error came from there."""
    for frame in reversed(frames):
        if landmarks.DYNAMO_RUN_NODE.matches(frame.position.code):
            return frame.live.f_locals.get("node")
    return None


def operands_of(node: Any) -> list[Operand]:
    tensors = filter(_device, node.all_input_nodes)
    return [Operand(tensor.name, tensor.meta["example_value"]) for tensor in tensors]


def first_source(node: Any) -> Any:
    """The earliest node that `node` was computed from on its own device."""
    while earlier := [source for source in node.all_input_nodes if _device(source) == _device(node)]:
        node = earlier[0]
    return node


def _device(node: Any) -> Any:
    return getattr(node.meta.get("example_value"), "fake_device", None)
