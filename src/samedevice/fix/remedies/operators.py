"""Repairs for calls that a GPU refuses, wherever their tensors are."""

import ast
import re
from collections.abc import Iterator

from samedevice.fix import bindings
from samedevice.fix.remedies.placing import is_written_in_place, on_each_device
from samedevice.fix.scene import Scene, Site
from samedevice.fix.workspace import Change, Splice
from samedevice.model.findings import RemarkKind
from samedevice.syntax import nodes, torch_api

_CASTS = {
    "float32": "float",
    "float64": "double",
    "float16": "half",
    "int32": "int",
    "int16": "short",
    "int8": "char",
    "uint8": "byte",
}
_NAMES_GPU = re.compile(r"gpu|^cuda.|dev|rank|index|ids?$", re.IGNORECASE)
_INDEXED_GPU = re.compile(r"cuda:([1-9]\d*)")


def _tensor_operands(scene: Scene) -> list[Site]:
    found = list(dict.fromkeys([*scene.operands(stray=True), *scene.operands(stray=False)]))
    failure = scene.failure
    if failure and isinstance(failure.node, ast.BinOp) and isinstance(failure.node.op, ast.MatMult):
        found = [failure.at(failure.node.left), failure.at(failure.node.right)]
    elif failure and isinstance(failure.node, ast.Call):
        given = [nodes.receiver(failure.node)] if nodes.method(failure.node) and not failure.callee else []
        given += [each for each in failure.node.args if not isinstance(each, ast.Constant)]
        if len(given) == len(scene.finding.arguments):  # then each is a tensor
            found = list(map(failure.at, given))
    is_called = any(isinstance(each.parent, ast.Call) and each.parent.func is each.node for each in found)
    return [] if is_called or any(map(is_written_in_place, found)) else found


def _around_failure(scene: Scene, description: str, before: str, restore: str) -> Iterator[Change]:
    """Convert each operand with `before`, and the result back with `restore`, if it is one tensor."""
    operands, failure = _tensor_operands(scene), scene.failure
    if not (operands and failure and isinstance(failure.node, ast.expr)):
        return
    editor = failure.editor
    converted = [splice for each in operands for splice in editor.chain(each.node, before)]
    names = [each.text for each in operands if nodes.dotted(each.node)]
    is_unpacked = any(isinstance(target, ast.Tuple) for target, _ in nodes.assigned(failure.parent))
    if not is_unpacked and (names or "{}" not in restore):
        # Around the operands' own edits, which may start and end where the whole does.
        suffix = restore.replace("{}", names[0] if names else "")
        outer = editor.chain(failure.node, suffix)
        yield Change(description, [*outer[:-1], *converted, outer[-1]])
    if before == ".cpu()":
        yield Change(description, converted, needs_follow_up=True)


def compute_in_floats(scene: Scene) -> Iterator[Change]:
    dtypes = {each.dtype for each in scene.finding.arguments if each.dtype}
    is_whole = all(re.fullmatch(r"u?int\d+|bool", each) for each in dtypes)
    restore = ".long()" if dtypes == {"int64"} else ".to({}.dtype)"
    if is_whole:
        yield from _around_failure(
            scene, "compute in float64, which is exact up to 2**53", ".double()", restore
        )
    else:
        yield from _around_failure(scene, "compute in float32", ".float()", restore)
        yield from _around_failure(scene, "compute in float32", ".float()", "")


def compute_on_cpu(scene: Scene) -> Iterator[Change]:
    yield from _around_failure(
        scene, "run this one operator on the CPU, as the GPU lacks it", ".cpu()", ".to({}.device)"
    )


def _cast(dtype: str) -> str:
    return f".{_CASTS.get(dtype, dtype)}()"


def cast_in_place_of_type(scene: Scene) -> Iterator[Change]:
    """`.type(torch.FloatTensor)` names the CPU as well as a dtype."""
    for call in (
        call
        for each in (*scene.causes, *scene.history(RemarkKind.MOVED, RemarkKind.MADE))
        for call in each.calls()
    ):
        if nodes.method(call.node) == "type" and call.node.args:
            given = call.at(call.node.args[0])
            given = bindings.definition(given) or given
            name = (
                given.node.value
                if isinstance(given.node, ast.Constant)
                else given.document.qualified(given.node)
            )
            if dtype := torch_api.LEGACY_DTYPES.get(str(name)):
                yield Change("change only the dtype", call.editor.unchain(call.node, _cast(dtype)))


def replace_legacy_constructor(scene: Scene) -> Iterator[Change]:
    for call in (call for each in (*filter(None, [scene.failure]), *scene.causes) for call in each.calls()):
        editor, data = call.editor, call.node.args
        dtype = torch_api.LEGACY_DTYPES.get(call.callee.replace(".cuda.", "."))
        if dtype is None:
            if nodes.method(call.node) == "new" and len(data) == 1:
                yield Change(
                    "use `new_tensor`",
                    editor.replace(call.node.func, f"{editor.text(call.node.func)}_tensor"),
                )
            continue
        device = nodes.keyword(call.node, "device")
        if len(data) == 1 and not device and not isinstance(data[0], ast.List | ast.ListComp | ast.Constant):
            text = editor.operand(data[0]) + _cast(dtype)
            yield Change(
                "cast the tensor, which keeps its device",
                editor.replace(call.node, text),
                needs_follow_up=True,
            )

        def modern(site: Site, device: str, dtype: str = dtype) -> list[Splice]:
            torch, imports = site.editor.spell("torch")
            data = site.node.args
            is_size = len(data) != 1 or bool(
                re.search(r"^\*|^\d+$|^len\(|\.(shape|size)\b", site.editor.text(data[0]))
            )
            factory = (
                "empty"
                if is_size
                else "tensor"
                if isinstance(data[0], ast.List | ast.ListComp)
                else "as_tensor"
            )
            given = ", ".join(map(site.editor.text, data)) or "0"
            return imports + site.editor.replace(
                site.node, f"{torch}.{factory}({given}, dtype={torch}.{dtype}, device={device})"
            )

        if device:
            yield Change("use a factory that takes a device", modern(call, editor.text(device)))
        else:
            yield from on_each_device(
                scene, [call], "use a factory that takes a device, and give it {}", modern
            )


def use_present_gpu(scene: Scene) -> Iterator[Change]:
    places = [*scene.causes, *reversed(scene.frames.values())]
    pending = [each.at(each.node if isinstance(each.node, ast.expr) else each.statement) for each in places]
    for site in pending:
        for inner in map(site.at, ast.walk(site.node)):
            yield from _without_index(inner)
            key = getattr(getattr(inner.node, "slice", None), "value", None)
            name = key if isinstance(key, str) else nodes.last_name(inner.node)
            defined = bindings.definition(inner)
            if defined and defined not in pending and not _NAMES_GPU.search(name):
                pending.append(defined)
            for value in _settings(inner, name) if _NAMES_GPU.search(name) else []:
                yield from _first_gpu(value)
                if value not in pending:
                    pending.append(value)


def _settings(site: Site, name: str) -> Iterator[Site]:
    """The values that the file gives to anything called `name`: variables, options, keys and parameters."""
    for node in site.document.parents:
        pairs: list[tuple[object, ast.expr | None]] = [
            (nodes.last_name(t), v) for t, v in nodes.assigned(node)
        ]
        match node:
            case ast.keyword(arg=key, value=value):
                pairs = [(key, value)]
            case ast.Dict():
                pairs = [(getattr(k, "value", None), v) for k, v in zip(node.keys, node.values, strict=True)]
            case ast.arguments():
                pairs = [(a.arg, v) for a, v in zip(node.args[::-1], node.defaults[::-1], strict=False)]
            case ast.Call(func=ast.Attribute(attr="add_argument")):
                flags = [str(getattr(each, "value", "")).lstrip("-").replace("-", "_") for each in node.args]
                pairs = [(flag, nodes.keyword(node, "default")) for flag in flags]
        yield from (site.at(value) for key, value in pairs if key == name and value)


def _first_gpu(value: Site) -> Iterator[Change]:
    description = "use the first GPU, which every machine has"
    if _is_index(value.node):
        yield Change(description, value.editor.replace(value.node, "0"))
    elif isinstance(value.node, ast.List) and any(map(_is_index, value.node.elts)):
        yield Change(description, value.editor.replace(value.node, "[0]"))


def _is_index(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) is int and node.value > 0


def _without_index(site: Site) -> Iterator[Change]:
    editor, node = site.editor, site.node
    torch, imports = editor.spell("torch")
    # Code that also names the first GPU means to use two where it can.
    spread = bool(re.search(r"cuda:0|cuda\(0\)|cuda., 0", site.document.text))
    description = "use the last GPU that the machine has" if spread else "use a GPU that the machine has"

    def present(index: object) -> str:
        return f"min({index}, {torch}.cuda.device_count() - 1)" if spread else "0"

    if isinstance(node, ast.Constant) and (found := _INDEXED_GPU.fullmatch(str(node.value))):
        text = (
            "f" + editor.string(f"cuda:{{{present(found[1])}}}")
            if spread
            else site.text.replace(found[0], "cuda")
        )
        yield Change(description, imports * spread + editor.replace(node, text))
    elif isinstance(node, ast.Call):
        name = nodes.last_name(node.func)
        if nodes.keyword(node, "device_ids"):
            yield Change("use the GPUs that the machine has", editor.remove_keyword(node, "device_ids"))
        given = (
            nodes.arguments(node)
            if name in ("cuda", "to", "device", "set_device")
            else [nodes.keyword(node, "device")]
        )
        for index in given:
            if isinstance(index, ast.Constant) and _is_index(index):
                yield Change(description, imports * spread + editor.replace(index, present(index.value)))
