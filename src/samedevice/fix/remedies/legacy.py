"""Replacing PyTorch's old tensor types, such as `torch.FloatTensor`, which name a device with their dtype."""

import ast
import re
from collections.abc import Iterator

from samedevice.fix import bindings
from samedevice.fix.edit_sites import EditSite, calls_in
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.remedies.placing import on_each_device
from samedevice.fix.workspace import Change, Splice
from samedevice.model.findings import RemarkKind
from samedevice.syntax import nodes, torch_api

# The casting methods that are not named after their dtype.
_CAST_METHODS = {
    "float32": "float",
    "float64": "double",
    "float16": "half",
    "int32": "int",
    "int16": "short",
    "int8": "char",
    "uint8": "byte",
}
_LOOKS_LIKE_SIZE = re.compile(r"^\*|^\d+$|^len\(|\.(shape|size)\b")


def cast_in_place_of_type(bug: LocatedBug) -> Iterator[Change]:
    """`x.type(torch.FloatTensor)`, which also moves to the CPU, becomes `x.float()`."""
    for call in calls_in([*bug.causes, *bug.history(RemarkKind.MOVED, RemarkKind.MADE)]):
        if nodes.method(call.node) != "type" or not call.node.args:
            continue
        given = bindings.resolved(call.at(call.node.args[0])).node
        name = str(given.value) if isinstance(given, ast.Constant) else call.document.qualified(given)
        if dtype := torch_api.LEGACY_DTYPES.get(name):
            yield Change("change only the dtype", call.editor.unchain(call.node, _cast(dtype)))


def replace_legacy_constructor(bug: LocatedBug) -> Iterator[Change]:
    """Replace `torch.FloatTensor(...)` by a cast or a factory, and `x.new(...)` by `x.new_tensor(...)`."""
    for call in calls_in(filter(None, [bug.failure, *bug.causes])):
        if _dtype_made_by(call):
            yield from _replacements(bug, call)
        elif nodes.method(call.node) == "new" and len(call.node.args) == 1:
            method = call.at(call.node.func)
            yield Change("use `new_tensor`", call.editor.replace(method.node, f"{method.text}_tensor"))


def _replacements(bug: LocatedBug, constructor: EditSite) -> Iterator[Change]:
    editor, data = constructor.editor, constructor.node.args
    if device := nodes.keyword(constructor.node, "device"):
        yield Change(
            "use a factory that takes a device", _as_factory(constructor, constructor.at(device).text)
        )
        return
    if len(data) == 1 and not isinstance(data[0], ast.List | ast.ListComp | ast.Constant):
        splices = editor.replace(
            constructor.node, editor.operand(data[0]) + _cast(_dtype_made_by(constructor))
        )
        yield Change("cast the tensor, which keeps its device", splices, needs_follow_up=True)
    yield from on_each_device(
        bug, [constructor], "use a factory that takes a device, and give it {}", _as_factory
    )


def _as_factory(constructor: EditSite, device: str) -> list[Splice]:
    torch, imports = constructor.editor.spell("torch")
    data = list(map(constructor.at, constructor.node.args))
    if len(data) != 1 or _LOOKS_LIKE_SIZE.search(data[0].text):
        factory = "empty"
    elif isinstance(data[0].node, ast.List | ast.ListComp):
        factory = "tensor"
    else:
        factory = "as_tensor"
    given = ", ".join(argument.text for argument in data) or "0"
    text = f"{torch}.{factory}({given}, dtype={torch}.{_dtype_made_by(constructor)}, device={device})"
    return imports + constructor.editor.replace(constructor.node, text)


def _dtype_made_by(call: EditSite) -> str:
    """`float32` for `torch.FloatTensor(...)` and `torch.cuda.FloatTensor(...)`, or else the empty string."""
    return torch_api.LEGACY_DTYPES.get(call.callee.replace(".cuda.", "."), "")


def _cast(dtype: str) -> str:
    return f".{_CAST_METHODS.get(dtype, dtype)}()"
