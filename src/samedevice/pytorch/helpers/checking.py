"""`device_of` and `assert_same_device`."""

import ast
from collections import Counter
from collections.abc import Sequence
from types import FrameType

import torch

from samedevice.pytorch.helpers.contents import Contents


def device_of(obj: object, caller: FrameType) -> torch.device:
    contents = Contents([obj])
    devices = {tensor.device for tensor in contents.of_type(torch.Tensor)}
    if not devices:
        raise ValueError(f"found no tensor in this {type(obj).__name__}, so it has no device")
    if len(devices) > 1:
        raise ValueError(_strays(contents, _argument_names(caller, "device_of", ["obj"])))
    return devices.pop()


def assert_same_device(objs: Sequence[object], caller: FrameType) -> None:
    __tracebackhide__ = True
    contents = Contents(objs)
    if len({tensor.device for tensor in contents.of_type(torch.Tensor)}) > 1:
        positions = [f"objs[{number}]" for number in range(len(objs))]
        raise AssertionError(_strays(contents, _argument_names(caller, "assert_same_device", positions)))


def _strays(contents: Contents, names: list[str]) -> str:
    tensors = contents.of_type(torch.Tensor)
    counts = Counter(tensor.device for tensor in tensors)
    usual = max(counts, key=lambda device: (counts[device], device.type != "cpu"))
    example = contents.path(next(tensor for tensor in tensors if tensor.device == usual), names)
    others = f" and {counts[usual] - 1:,} more are" if counts[usual] > 1 else " is"
    strays = [
        f"  {contents.path(each, names)} is on {each.device}" for each in tensors if each.device != usual
    ]
    return "\n".join([f"tensors are on different devices: {example}{others} on {usual}, but", *strays])


def _argument_names(caller: FrameType, function: str, fallback: list[str]) -> list[str]:
    """The arguments as the caller wrote them, where its source is at hand."""
    import executing

    call = executing.Source.executing(caller).node
    if not isinstance(call, ast.Call) or not ast.unparse(call.func).endswith(function):
        return fallback
    if len(call.args) != len(fallback) or any(isinstance(each, ast.Starred) for each in call.args):
        return fallback
    named = (ast.Name, ast.Attribute, ast.Subscript, ast.Call)
    return [
        ast.unparse(each) if isinstance(each, named) else name
        for each, name in zip(call.args, fallback, strict=True)
    ]
