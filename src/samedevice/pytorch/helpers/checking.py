"""`device_of` and `assert_same_device`."""

import ast
from collections import Counter
from collections.abc import Sequence
from types import FrameType

import torch

from samedevice.pytorch.helpers.contents import Contents
from samedevice.runtime import source
from samedevice.runtime.stacks import Position


def device_of(obj: object, caller: FrameType) -> torch.device:
    """The one device of an object's tensors. `caller` is read for the argument's name, if there are two."""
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
    """A message that names each tensor that is not where most are."""
    tensors = contents.of_type(torch.Tensor)
    counts = Counter(tensor.device for tensor in tensors)
    usual = max(counts, key=lambda device: (counts[device], device.type != "cpu"))
    example = contents.path(next(tensor for tensor in tensors if tensor.device == usual), names)
    others = f" and {counts[usual] - 1:,} more are" if counts[usual] > 1 else " is"
    strays = [
        f"  {contents.path(tensor, names)} is on {tensor.device}"
        for tensor in tensors
        if tensor.device != usual
    ]
    return "\n".join([f"tensors are on different devices: {example}{others} on {usual}, but", *strays])


def _argument_names(caller: FrameType, function: str, fallback: list[str]) -> list[str]:
    """The arguments as the caller wrote them, where its source is at hand."""
    site = source.site_at(Position.of(caller))
    call = site.node if site else None
    if not isinstance(call, ast.Call) or not ast.unparse(call.func).endswith(function):
        return fallback
    if len(call.args) != len(fallback) or any(isinstance(argument, ast.Starred) for argument in call.args):
        return fallback
    named = (ast.Name, ast.Attribute, ast.Subscript, ast.Call)
    return [
        ast.unparse(argument) if isinstance(argument, named) else name
        for argument, name in zip(call.args, fallback, strict=True)
    ]
