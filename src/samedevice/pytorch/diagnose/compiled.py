"""Errors that torch.compile meets while it traces. Its tensors are fakes, with no origins."""

from types import FrameType
from typing import Any

from samedevice.pytorch.tracking.operands import Operand


def failing_node(stack: list[FrameType]) -> Any:
    """The node of Dynamo's graph that was being tried, if the error came from there."""
    for frame in reversed(stack):
        if frame.f_code.co_name == "run_node" and "_dynamo" in frame.f_code.co_filename:
            return frame.f_locals.get("node")
    return None


def operands_of(node: Any) -> list[Operand]:
    return [Operand(each.name, each.meta["example_value"]) for each in node.all_input_nodes if _device(each)]


def first_source(node: Any) -> Any:
    while earlier := [each for each in node.all_input_nodes if _device(each) == _device(node)]:
        node = earlier[0]
    return node


def _device(node: Any) -> Any:
    return getattr(node.meta.get("example_value"), "fake_device", None)
