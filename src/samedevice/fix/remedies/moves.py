"""Adding a move that is missing."""

import ast
import functools
from collections.abc import Iterator

from samedevice.fix import bindings, provenance
from samedevice.fix.remedies.placing import (
    apply_move,
    chain_move,
    interleaved,
    kind_of,
    moved_text,
    on_each_device,
    rebind,
)
from samedevice.fix.scene import Scene, Site
from samedevice.fix.workspace import Change, Splice
from samedevice.model.codes import Code
from samedevice.model.findings import RemarkKind
from samedevice.syntax import nodes, torch_api


def keep_result(scene: Scene) -> Iterator[Change]:
    dropped = scene.history(RemarkKind.DROPPED_MOVE) + (
        scene.causes if scene.finding.code == Code.DISCARDED_MOVE else []
    )
    for call in (
        call for each in dropped for call in each.calls() if nodes.method(call.node) in ("to", "cuda", "cpu")
    ):
        editor, moved, statement = call.editor, nodes.receiver(call.node), call.statement
        if not isinstance(statement, ast.Expr) or not isinstance(
            moved, ast.Name | ast.Attribute | ast.Subscript
        ):
            continue
        name, loop = editor.text(moved), call.document.parents[statement]
        if (
            isinstance(loop, ast.For) and len(loop.body) == 1
        ):  # rebinding the loop's variable would be as idle
            yield from _rebuild_container(call, loop)
        elif isinstance(statement.value, ast.Tuple) and all(map(torch_api.is_move, statement.value.elts)):
            name = ", ".join(editor.text(nodes.receiver(each)) for each in statement.value.elts)
        elif isinstance(statement.value, ast.ListComp):
            name = editor.text(statement.value.generators[0].iter)
        yield Change(
            f"keep the result: a tensor's `.{nodes.method(call.node)}()` returns a copy",
            editor.surround(statement, f"{name} = ", ""),
        )


def _rebuild_container(call: Site, loop: ast.For) -> Iterator[Change]:
    editor, description = call.editor, "put the moved copies back in their container"
    target, items = editor.text(loop.target), editor.text(loop.iter)
    if nodes.method(loop.iter) in ("items", "values"):
        holder = editor.text(nodes.receiver(loop.iter))
        pair = target if nodes.method(loop.iter) == "items" else f"key, {target}"
        key = pair.strip("(").partition(",")[0]
        yield Change(
            description,
            editor.replace(loop, f"{holder} = {{{key}: {call.text} for {pair} in {holder}.items()}}"),
        )
    elif isinstance(loop.iter, ast.Name | ast.Attribute | ast.Tuple | ast.List):
        yield Change(description, editor.replace(loop, f"{items} = [{call.text} for {target} in {items}]"))


def move_batch(scene: Scene) -> Iterator[Change]:
    """Move what a loop takes from its loader: all that it leaves on the CPU, or else only the stray."""
    for stray in provenance.carriers(scene):
        if not (bindings.is_target(stray.node) and isinstance(stray.statement, ast.For | ast.Assign)):
            continue
        left = {each.name for each in scene.variables(stray) if (each.kind, each.device) == ("tensor", "cpu")}
        moves = [each.node for each in stray.at(stray.scope).calls() if torch_api.is_move(each.node)]
        left -= {"_", *(nodes.dotted(nodes.receiver(each)) for each in moves)}
        beside = stray.parent.elts if isinstance(stray.parent, ast.Tuple) else [stray.node]
        together = [stray.at(each) for each in beside if each is stray.node or nodes.dotted(each) in left]
        variants = [
            on_each_device(
                scene, [stray], "move the batch to {}", functools.partial(_rebind_moved, scene, *each)
            )
            for each in ((together, False), (together, True), ([stray], False))
        ]
        yield from interleaved(variants)


def _rebind_moved(scene: Scene, targets: list[Site], mixed: bool, stray: Site, device: str) -> list[Splice]:
    values = [moved_text(scene, each, f".to({device})", mixed=mixed) or "" for each in targets]
    line = f"{', '.join(each.text for each in targets)} = {', '.join(values)}"
    return rebind(stray, line) if all(values) else []


def move_on_entry(scene: Scene) -> Iterator[Change]:
    """Move the stray where it enters the code that failed: at an assignment or a call, outermost first."""
    operands = scene.operands(stray=True)
    in_library = scene.finding.location is not scene.finding.stack[-1]
    entries = [
        each
        for each in provenance.carriers(scene)
        if _is_entry(each) and (in_library or each not in operands)
    ]

    def edit(site: Site, device: str) -> list[Splice]:
        return apply_move(scene, site, f".to({device})")

    yield from interleaved(
        on_each_device(scene, [each], f"move {_brief(each)} to {{}}", edit) for each in reversed(entries)
    )


def _is_entry(site: Site) -> bool:
    if isinstance(site.parent, ast.Call):
        return site.parent.func is not site.node
    is_value = isinstance(
        site.parent,
        ast.Assign | ast.AnnAssign | ast.keyword | ast.Starred | ast.Dict | ast.Tuple | ast.List | ast.For,
    )
    return is_value and not torch_api.is_move(site.node)


def _brief(site: Site) -> str:
    return f"`{site.text}`" if len(site.text) <= 30 and "\n" not in site.text else "the value"


def move_module(scene: Scene) -> Iterator[Change]:
    """Move a module where it is built or copied."""
    code = scene.finding.code
    holders = [each for each in provenance.carriers(scene) if kind_of(scene, each) == "module"]
    if not (holders or code in (Code.MODEL_NOT_MOVED, Code.CREATED_AFTER_MOVE, Code.STALE_COPY)):
        return
    calls = [*scene.history(RemarkKind.COPIED), *scene.causes, *reversed(scene.origins)]
    calls += [*filter(None, map(bindings.definition, holders)), *scene.history(RemarkKind.MADE)]
    calls = [each for each in dict.fromkeys(map(_whole_module, calls)) if _may_give_module(each)]
    if code == Code.MODEL_NOT_MOVED:  # the model as a whole, where it gets its name
        calls.sort(key=lambda each: (each.module_class is not None, not isinstance(each.parent, ast.Assign)))
    for site in calls:
        yield from on_each_device(scene, [site], "move the module to {}", chain_move)


def _whole_module(site: Site) -> Site:
    """`nn.Sequential(layer)` for a layer that is built in place."""
    outer = [site.at(each) for each in site.document.ancestors(site.node) if isinstance(each, ast.Call)]
    containers = ("torch.nn.Sequential", "torch.nn.ModuleList", "torch.nn.ModuleDict")
    return next((each for each in reversed(outer) if each.callee in containers), site)


def _may_give_module(site: Site) -> bool:
    if not isinstance(site.node, ast.Call) or isinstance(site.parent, ast.Expr):
        return False
    owner = site.file.classes.named(site.node.func)
    if owner and not site.file.classes.outside_bases(owner):
        return False
    is_tensor = site.callee.startswith("torch.") and not site.callee.startswith(
        ("torch.nn.", "torch.jit.", "torch.hub.", "torch.load")
    )
    is_tensor = is_tensor or site.callee in torch_api.PARAMETER
    return not is_tensor and not torch_api.is_move(bindings.following_call(site))


def move_loaded_module(scene: Scene) -> Iterator[Change]:
    """`assign=True` takes the checkpoint's device, for the tensors that the checkpoint has."""

    def edit(load: Site, device: str) -> list[Splice]:
        module = load.editor.text(nodes.receiver(load.node))
        return load.editor.insert_after(load.statement, f"{module}.to({device})")

    for call in (
        call
        for each in (*scene.causes, *scene.history(RemarkKind.LOADED))
        for call in each.at(each.scope).calls()
    ):
        if nodes.method(call.node) == "load_state_dict" and nodes.keyword(call.node, "assign"):
            yield from on_each_device(scene, [call], "move the module to {} after loading it", edit)
