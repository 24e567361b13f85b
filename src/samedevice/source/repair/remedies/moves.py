"""Adding a move that is missing, and mending one that went wrong."""

import ast
import functools
import re
from collections.abc import Iterator

from samedevice.source import syntax, vocabulary
from samedevice.source.repair import bindings, trace
from samedevice.source.repair.remedies.placing import apply_move, kind_of, moved_text, on_each_device, rebind
from samedevice.source.repair.scene import Scene, Site
from samedevice.source.repair.workspace import Change, Splice

_EXPORTING = re.compile(r"export|compile_|convert|onnx|quantize|summary", re.IGNORECASE)


def keep_result(scene: Scene) -> Iterator[Change]:
    dropped = scene.history("dropped-move") + (scene.causes if scene.finding.code == "discarded-move" else [])
    for call in (
        call for each in dropped for call in each.calls() if syntax.method(call.node) in ("to", "cuda", "cpu")
    ):
        editor, moved, statement = call.editor, syntax.receiver(call.node), call.statement
        if not isinstance(statement, ast.Expr) or not isinstance(
            moved, ast.Name | ast.Attribute | ast.Subscript
        ):
            continue
        name, loop = editor.text(moved), call.document.parents[statement]
        if (
            isinstance(loop, ast.For) and len(loop.body) == 1
        ):  # rebinding the loop's variable would be as idle
            yield from _rebuild_container(call, loop)
        elif isinstance(statement.value, ast.Tuple) and all(map(vocabulary.is_move, statement.value.elts)):
            name = ", ".join(editor.text(syntax.receiver(each)) for each in statement.value.elts)
        elif isinstance(statement.value, ast.ListComp):
            name = editor.text(statement.value.generators[0].iter)
        yield Change(
            f"keep the result: a tensor's `.{syntax.method(call.node)}()` returns a copy",
            editor.surround(statement, f"{name} = ", ""),
        )


def _rebuild_container(call: Site, loop: ast.For) -> Iterator[Change]:
    editor, description = call.editor, "put the moved copies back in their container"
    target, items = editor.text(loop.target), editor.text(loop.iter)
    if syntax.method(loop.iter) in ("items", "values"):
        holder = editor.text(syntax.receiver(loop.iter))
        pair = target if syntax.method(loop.iter) == "items" else f"key, {target}"
        key = pair.strip("(").partition(",")[0]
        yield Change(
            description,
            editor.replace(loop, f"{holder} = {{{key}: {call.text} for {pair} in {holder}.items()}}"),
        )
    elif isinstance(loop.iter, ast.Name | ast.Attribute | ast.Tuple | ast.List):
        yield Change(description, editor.replace(loop, f"{items} = [{call.text} for {target} in {items}]"))


def move_batch(scene: Scene) -> Iterator[Change]:
    """Move what a loop takes from its loader: all that it leaves on the CPU, or else only the stray."""
    for stray in trace.carriers(scene):
        if not (bindings.is_target(stray.node) and isinstance(stray.statement, ast.For | ast.Assign)):
            continue
        left = {each.name for each in scene.variables(stray) if (each.kind, each.device) == ("tensor", "cpu")}
        moves = [each.node for each in stray.at(stray.scope).calls() if vocabulary.is_move(each.node)]
        left -= {syntax.dotted(syntax.receiver(each)) for each in moves}
        beside = stray.parent.elts if isinstance(stray.parent, ast.Tuple) else [stray.node]
        together = [stray.at(each) for each in beside if each is stray.node or syntax.dotted(each) in left]
        for group in (together, [stray]):
            edit = functools.partial(_rebind_moved, scene, group)
            yield from on_each_device(scene, [stray], "move the batch to {}", edit)


def _rebind_moved(scene: Scene, targets: list[Site], stray: Site, device: str) -> list[Splice]:
    values = [moved_text(scene, each, f".to({device})") or "" for each in targets]
    line = f"{', '.join(each.text for each in targets)} = {', '.join(values)}"
    return rebind(stray, line) if all(values) else []


def move_on_entry(scene: Scene) -> Iterator[Change]:
    """Move the stray where it enters the code that failed: at an assignment or a call, outermost first."""
    operands = scene.operands(stray=True)
    in_library = scene.finding.location is not scene.finding.stack[-1]
    entries = [
        each for each in trace.carriers(scene) if _is_entry(each) and (in_library or each not in operands)
    ]
    variants = [
        list(
            on_each_device(
                scene,
                [site],
                f"move `{_brief(site)}` to {{}}",
                lambda s, d: apply_move(scene, s, f".to({d})"),
            )
        )
        for site in reversed(entries)
    ]
    yield from (changes[0] for changes in variants if changes)
    yield from (change for changes in variants for change in changes[1:])


def _is_entry(site: Site) -> bool:
    if isinstance(site.parent, ast.Call):
        return site.parent.func is not site.node
    is_value = isinstance(
        site.parent,
        ast.Assign | ast.AnnAssign | ast.keyword | ast.Starred | ast.Dict | ast.Tuple | ast.List | ast.For,
    )
    return is_value and not vocabulary.is_move(site.node)


def _brief(site: Site) -> str:
    return site.text if len(site.text) <= 30 and "\n" not in site.text else "the value"


def move_module(scene: Scene) -> Iterator[Change]:
    """Move a module where it is built or copied, trying the outermost such call first."""
    calls = [
        each for each in (*scene.causes, *scene.history("copied"), *scene.origins) if _may_give_module(each)
    ]
    if scene.finding.code == "stale-copy":
        calls = [each for each in calls if each.callee in ("copy.deepcopy", "copy.copy")] or calls
    holders = [each for each in trace.carriers(scene) if kind_of(scene, each) == "module"]
    built = [each for each in map(bindings.definition, holders) if each and _may_give_module(each)]
    if not (holders or scene.finding.code in ("model-not-moved", "created-after-move", "stale-copy")):
        return
    for site in dict.fromkeys(
        [*built[:1], *calls] if scene.finding.code == "device-mismatch" else [*calls, *built]
    ):
        yield from on_each_device(
            scene, [site], "move the module to {}", lambda s, d: s.editor.chain(s.node, f".to({d})")
        )


def _may_give_module(site: Site) -> bool:
    if not isinstance(site.node, ast.Call) or isinstance(site.parent, ast.Expr):
        return False
    owner = site.file.classes.named(site.node.func)
    if owner and not site.file.classes.outside_bases(site.file.classes.lineage(owner)):
        return False
    is_tensor = site.callee in vocabulary.FACTORIES or site.callee in vocabulary.PARAMETER
    return not is_tensor and not vocabulary.is_move(bindings.following_call(site))


def move_loaded_module(scene: Scene) -> Iterator[Change]:
    """`assign=True` takes the checkpoint's device, for the tensors that the checkpoint has."""

    def edit(load: Site, device: str) -> list[Splice]:
        module = load.editor.text(syntax.receiver(load.node))
        return load.editor.insert_after(load.statement, f"{module}.to({device})")

    for call in (
        call for each in (*scene.causes, *scene.history("loaded")) for call in each.at(each.scope).calls()
    ):
        if syntax.method(call.node) == "load_state_dict" and syntax.keyword(call.node, "assign"):
            yield from on_each_device(scene, [call], "move the module to {} after loading it", edit)


def move_assigned_data(scene: Scene) -> Iterator[Change]:
    """`x.data = y` takes `y`'s device with it."""
    files = dict.fromkeys(each.at(each.document.tree) for each in (*scene.causes, *scene.frames.values()))
    made = [each.node for each in (*scene.causes, *scene.history("made"))]
    for site in (file.at(each) for file in files for each in file.document.all(ast.Assign)):
        for target, value in syntax.assigned(site.node):
            if isinstance(target, ast.Attribute) and target.attr == "data" and not vocabulary.is_move(value):
                device = f"{site.editor.text(target.value)}.device"
                if (
                    value in made
                    and site.at(value).callee in vocabulary.FACTORIES
                    and isinstance(value, ast.Call)
                ):
                    yield Change(
                        "make the new data where the old was",
                        site.editor.set_keyword(value, "device", device),
                    )
                elif scene.finding.code != "factory-without-device" or any(
                    each in made for each in ast.walk(value)
                ):
                    yield Change(
                        "put the new data where the old was", site.editor.chain(value, f".to({device})")
                    )


def undo_move_to_cpu(scene: Scene) -> Iterator[Change]:
    places = (*scene.causes, *reversed(scene.history("moved", "module-moved")))
    for move in dict.fromkeys(
        call for each in places for call in each.calls() if vocabulary.is_move_to_cpu(call.node)
    ):
        editor, moved = move.editor, move.at(syntax.receiver(move.node))
        is_statement = isinstance(bindings.whole_chain(move).parent, ast.Expr)
        is_module = (
            is_statement
            or syntax.method(bindings.following_call(move)) in ("state_dict", "eval")
            or move in scene.history("module-moved")
        )
        if not is_module:
            yield Change("leave the tensor on its device", editor.unchain(move.node))
            continue
        if not is_statement:
            deepcopy, imports = editor.spell("copy.deepcopy")
            yield Change(
                "move a copy to the CPU, since a module moves in place",
                imports + editor.surround(moved.node, f"{deepcopy}(", ")"),
            )
        yield from _move_back(scene, moved)
        yield Change(
            "leave the module on its device",
            editor.delete(move.statement) if isinstance(move.parent, ast.Expr) else editor.unchain(move.node),
        )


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
        if any(syntax.dotted(each) == module.text for each in ast.walk(statement)):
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
    places = (*scene.causes, *reversed(scene.history("moved", "module-moved")))
    for frame in dict.fromkeys(each.at(each.scope) for each in places):
        for wrapper in frame.calls():
            move = bindings.following_call(wrapper)
            if wrapper.callee.endswith("DataParallel") and (
                ids := syntax.keyword(wrapper.node, "device_ids") or next(iter(wrapper.node.args[1:]), None)
            ):
                first = (
                    wrapper.editor.text(ids.elts[0])
                    if isinstance(ids, ast.List) and ids.elts
                    else f"{wrapper.editor.operand(ids)}[0]"
                )
                splices = (
                    wrapper.editor.unchain(move, f".cuda({first})")
                    if move and vocabulary.is_move(move)
                    else wrapper.editor.chain(wrapper.node, f".to({first})")
                )
                yield Change("put the module on the first of its `device_ids`", splices, needs_follow_up=True)
    for site in (call for each in places for call in each.calls()):
        if vocabulary.is_move(site.node) and not _is_in_loop_over_batch(site):
            yield from on_each_device(scene, [site], "move it to {} instead", _redirect)
        elif site.callee in vocabulary.FACTORIES:
            yield from on_each_device(
                scene, [site], "make it on {} instead", lambda s, d: s.editor.set_keyword(s.node, "device", d)
            )


def _is_in_loop_over_batch(site: Site) -> bool:
    """Such a move also carries tensors that belong where they go."""
    return isinstance(site.parent, ast.DictComp | ast.ListComp | ast.GeneratorExp)


def _redirect(move: Site, device: str) -> list[Splice]:
    target = vocabulary.destination(move.node)
    if syntax.method(move.node) == "to" and target:
        return move.editor.replace(target, device)
    return move.editor.unchain(move.node, f".to({device})")


def export_from_cpu(scene: Scene) -> Iterator[Change]:
    """Exporters often assume the CPU, and a model that has finished training may go there."""
    failure = scene.failure
    if failure and isinstance(failure.node, ast.Call) and _EXPORTING.search(failure.callee):
        modules = {each.name for each in scene.variables(failure) if each.kind == "module"}
        for argument in syntax.arguments(failure.node):
            if syntax.dotted(argument) in modules:
                deepcopy, imports = failure.editor.spell("copy.deepcopy")
                used_later = any(
                    syntax.dotted(n) == syntax.dotted(argument) and n.lineno > argument.lineno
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
