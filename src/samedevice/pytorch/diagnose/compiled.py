"""Errors that torch.compile meets while it traces. Its tensors are fakes, which stand for real ones."""

from types import FrameType
from typing import Any

from samedevice.pytorch.diagnose.operands import Operand
from samedevice.pytorch.diagnose.tracking.origins import origin_of


def failing_node(stack: list[FrameType]) -> Any:
    """The node of Dynamo's graph that was being tried, if the error came from there."""
    for frame in reversed(stack):
        if frame.f_code.co_name == "run_node" and "_dynamo" in frame.f_code.co_filename:
            return frame.f_locals.get("node")
    return None


def operands_of(node: Any) -> list[Operand]:
    """For each input of the node, the real tensor that it is computed from, or else its fake."""
    tensors = [each for each in node.all_input_nodes if _device(each)]
    return [Operand(each.name, _real(first_source(each))) for each in tensors]


def first_source(node: Any) -> Any:
    while earlier := [each for each in node.all_input_nodes if _device(each) == _device(node)]:
        node = earlier[0]
    return node


def _device(node: Any) -> Any:
    return getattr(node.meta.get("example_value"), "fake_device", None)


def _real(node: Any) -> Any:
    """The only tensor of its kind that the trace has read, if there is just one."""
    fake = node.meta["example_value"]
    describer = getattr(fake.fake_mode.fake_tensor_converter.meta_converter, "describer", None)  # from 2.4
    read = list(describer.lookup_tensor.keys()) if describer and node.op == "placeholder" else []
    kind = (fake.fake_device, fake.dtype, fake.dim())
    alike = [each for each in read if origin_of(each) and (each.device, each.dtype, each.dim()) == kind]
    same = [
        each
        for each in alike
        if all(type(a) is not int or a == b for a, b in zip(fake.shape, each.shape, strict=True))
    ]
    return same[0] if len(same) == 1 else fake
