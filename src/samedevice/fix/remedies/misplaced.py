"""Mending a move that went to the wrong place."""

import ast
import re
from collections.abc import Iterator

from samedevice.fix import bindings
from samedevice.fix.remedies.placing import on_each_device, set_device
from samedevice.fix.scene import Scene, Site
from samedevice.fix.workspace import Change, Splice
from samedevice.model.codes import Code
from samedevice.model.findings import RemarkKind
from samedevice.syntax import nodes, torch_api

_EXPORTING = re.compile(r"export|compile_|convert|onnx|quantize|summary", re.IGNORECASE)


def move_assigned_data(scene: Scene) -> Iterator[Change]:
    """`x.data = y` takes `y`'s device with it."""
    made = [each.node for each in (*scene.causes, *scene.history(RemarkKind.MADE))]
    for site in (file.at(each) for file in scene.files for each in file.document.all(ast.Assign)):
        for target, value in nodes.assigned(site.node):
            if isinstance(target, ast.Attribute) and target.attr == "data" and not torch_api.is_move(value):
                device = f"{site.editor.text(target.value)}.device"
                if (
                    value in made
                    and site.at(value).callee in torch_api.FACTORIES
                    and isinstance(value, ast.Call)
                ):
                    yield Change(
                        "make the new data where the old was",
                        site.editor.set_keyword(value, "device", device),
                    )
                elif scene.finding.code != Code.FACTORY_WITHOUT_DEVICE or any(
                    each in made for each in ast.walk(value)
                ):
                    yield Change(
                        "put the new data where the old was", site.editor.chain(value, f".to({device})")
                    )


def _moves_to_cpu(scene: Scene, *, of_modules: bool) -> Iterator[Site]:
    places = (*scene.causes, *reversed(scene.history(RemarkKind.MOVED, RemarkKind.MODULE_MOVED)))
    for call in dict.fromkeys(call for each in places for call in each.calls()):
        if torch_api.is_move_to_cpu(call.node):
            is_statement = isinstance(bindings.whole_chain(call).parent, ast.Expr)
            then = nodes.method(bindings.following_call(call))
            if of_modules == (
                is_statement
                or then in ("state_dict", "eval")
                or call in scene.history(RemarkKind.MODULE_MOVED)
            ):
                yield call


def drop_nearby_move(scene: Scene) -> Iterator[Change]:
    """A `.cpu()` in another function probably has a purpose there, such as to save memory."""
    for move in _moves_to_cpu(scene, of_modules=False):
        if scene.failure and move.scope is scene.failure.scope:
            yield Change("leave the tensor on its device", move.editor.unchain(move.node))


def restore_module(scene: Scene) -> Iterator[Change]:
    for move in _moves_to_cpu(scene, of_modules=True):
        editor, moved = move.editor, move.at(nodes.receiver(move.node))
        if not isinstance(bindings.whole_chain(move).parent, ast.Expr):
            deepcopy, imports = editor.spell("copy.deepcopy")
            splices = imports + editor.surround(moved.node, f"{deepcopy}(", ")")
            yield Change("move a copy to the CPU, since a module moves in place", splices)
        yield from _move_back(scene, moved)


def drop_any_move(scene: Scene) -> Iterator[Change]:
    for move in (*_moves_to_cpu(scene, of_modules=False), *_moves_to_cpu(scene, of_modules=True)):
        yield Change("drop the move to the CPU", move.editor.unchain(move.node))


def _move_back(scene: Scene, module: Site) -> Iterator[Change]:
    """After the last use on the CPU, which is before any line of the block that led to the failure."""
    block = module.editor.block_of(module.statement)
    failing = {
        node
        for frame in scene.frames.values()
        for node in (frame.node, *frame.document.ancestors(frame.node))
    }
    users = []
    for statement in block[block.index(module.statement) :]:
        if statement in failing or isinstance(statement, ast.Return):
            break
        if any(nodes.dotted(each) == module.text for each in ast.walk(statement)):
            users.append(module.at(statement))
    for last in dict.fromkeys(users[-1:] + users[1:2]):
        yield from on_each_device(
            scene,
            [last],
            "move the module back to {} afterwards",
            lambda s, d: s.editor.insert_after(s.node, f"{module.text}.to({d})"),
        )


def follow_the_data(scene: Scene) -> Iterator[Change]:
    """Send to the GPU of the other operands what was sent to a fixed or the current one."""
    places = (*scene.causes, *reversed(scene.history(RemarkKind.MOVED, RemarkKind.MODULE_MOVED)))
    for frame in dict.fromkeys(each.at(each.scope) for each in places):
        for wrapper in frame.calls():
            move = bindings.following_call(wrapper)
            if wrapper.callee.endswith("DataParallel") and (
                ids := nodes.keyword(wrapper.node, "device_ids") or next(iter(wrapper.node.args[1:]), None)
            ):
                first = (
                    wrapper.editor.text(ids.elts[0])
                    if isinstance(ids, ast.List) and ids.elts
                    else f"{wrapper.editor.operand(ids)}[0]"
                )
                splices = (
                    wrapper.editor.unchain(move, f".cuda({first})")
                    if move and torch_api.is_move(move)
                    else wrapper.editor.chain(wrapper.node, f".to({first})")
                )
                yield Change("put the module on the first of its `device_ids`", splices, needs_follow_up=True)
    for site in (call for each in places for call in each.calls()):
        if torch_api.is_move(site.node) and not _is_in_loop_over_batch(site):
            yield from on_each_device(scene, [site], "move it to {} instead", _redirect)
        elif site.callee in torch_api.FACTORIES and nodes.keyword(site.node, "device"):
            yield from on_each_device(scene, [site], "make it on {} instead", set_device)


def _is_in_loop_over_batch(site: Site) -> bool:
    """Such a move also carries tensors that belong where they go."""
    return isinstance(site.parent, ast.DictComp | ast.ListComp | ast.GeneratorExp)


def _redirect(move: Site, device: str) -> list[Splice]:
    target, moved = torch_api.destination(move.node), move.at(nodes.receiver(move.node))
    if moved.callee in torch_api.FACTORIES and len(nodes.arguments(move.node)) <= 1:
        return move.editor.set_keyword(moved.node, "device", device) + move.editor.unchain(move.node)
    if nodes.method(move.node) == "to" and target:
        return move.editor.replace(target, device)
    return move.editor.unchain(move.node, f".to({device})")


def export_from_cpu(scene: Scene) -> Iterator[Change]:
    """Exporters often assume the CPU, and a model that has finished training may go there."""
    failure = scene.failure
    if failure and isinstance(failure.node, ast.Call) and _EXPORTING.search(failure.callee):
        modules = {each.name for each in scene.variables(failure) if each.kind == "module"}
        for argument in nodes.arguments(failure.node):
            if nodes.dotted(argument) in modules:
                deepcopy, imports = failure.editor.spell("copy.deepcopy")
                used_later = any(
                    nodes.dotted(n) == nodes.dotted(argument) and n.lineno > argument.lineno
                    for n in failure.document.all(ast.Name)
                )
                copied = imports + failure.editor.surround(argument, f"{deepcopy}(", ").cpu()")
                in_loop = any(
                    isinstance(each, ast.For | ast.While) for each in failure.document.ancestors(argument)
                )
                is_last = failure.scope is failure.document.tree and not (used_later or in_loop)
                yield Change(
                    "export the model from the CPU",
                    failure.editor.chain(argument, ".cpu()") if is_last else copied,
                )
