"""Repairs for what was made before the model moved."""

import ast
from collections.abc import Iterator

from samedevice.source import syntax, vocabulary
from samedevice.source.repair import bindings, devices
from samedevice.source.repair.remedies.placing import on_each_device
from samedevice.source.repair.scene import Scene, Site
from samedevice.source.repair.workspace import Change, Splice


def create_after_move(scene: Scene) -> Iterator[Change]:
    """Put the statement that builds an optimizer or a copy below the one that moves the model."""
    makers = [*scene.causes, *scene.history("made", "copied", "loaded"), *reversed(scene.origins)]
    moves = [*scene.history("module-moved"), *scene.causes]
    moves += [
        call for each in makers for call in each.at(each.scope).calls() if _moves_what_is_used(call, each)
    ]
    for move in moves:
        if not any(vocabulary.is_move(each.node) for each in move.calls()):
            continue
        block = move.editor.block_of(move.statement)
        earlier = block[: block.index(move.statement)]
        made = [
            each
            for each in earlier
            if any(
                maker.node in ast.walk(each)
                for maker in makers
                if isinstance(each, ast.Assign | ast.AnnAssign | ast.Expr)
            )
        ]
        for first in reversed(made):
            following = _with_dependants(first, earlier[earlier.index(first) + 1 :])
            yield Change(
                "build it after the model has moved", move.editor.move_after(following, move.statement)
            )
    for move in scene.history("module-moved"):
        yield from _move_earlier(scene, move, makers)


def _moves_what_is_used(call: Site, maker: Site) -> bool:
    used = {syntax.dotted(each) for each in ast.walk(maker.statement)} - {""}
    return vocabulary.is_move(call.node) and syntax.dotted(syntax.receiver(call.node)) in used


def _with_dependants(first: ast.stmt, later: list[ast.stmt]) -> list[ast.stmt]:
    """A statement, and those that use what it binds, such as a scheduler or `load_state_dict`."""
    found, bound = [], set[str]()
    for statement in (first, *later):
        if statement is first or bound & {syntax.dotted(each) for each in ast.walk(statement)}:
            found.append(statement)
            bound |= {syntax.dotted(target) for target, _ in syntax.assigned(statement)} - {""}
    return found


def _move_earlier(scene: Scene, move: Site, makers: list[Site]) -> Iterator[Change]:
    """When the move is in another function, repeat it before the model is used."""
    for maker in makers:
        if maker.scope is not move.scope:
            models = [
                syntax.receiver(each.node)
                for each in maker.calls()
                if syntax.method(each.node) == "parameters"
            ]
            for model in models[:1]:
                name = maker.editor.text(model)

                def edit(site: Site, device: str, name: str = name) -> list[Splice]:
                    return site.editor.insert_before(site.statement, f"{name}.to({device})")

                yield from on_each_device(scene, [maker], "move the model to {} before building on it", edit)


def move_optimizer_state(scene: Scene) -> Iterator[Change]:
    """For a model that moves after training has begun. Loading a state puts it where the parameters are."""
    failure = scene.failure
    if failure and syntax.method(failure.node) == "step":
        optimizer = failure.editor.text(syntax.receiver(failure.node))
        for move in (*scene.history("module-moved"), *scene.causes):
            if bindings.is_bound(move, optimizer):
                line = f"{optimizer}.load_state_dict({optimizer}.state_dict())"
                yield Change(
                    "move the optimizer's state with the model",
                    move.editor.insert_after(move.statement, line),
                )


def key_cache_by_device(scene: Scene) -> Iterator[Change]:
    for root in (*scene.causes, *scene.history("made", "assigned")):
        targets = [target for node in syntax.own_nodes(root.scope) for target, _ in syntax.assigned(node)]
        for entry in (each for each in targets if isinstance(each, ast.Subscript)):
            cache = root.editor.text(entry.value)
            key = bindings.definition(root.at(entry.slice))
            keys = [key.node] if key and key.scope is root.scope else _uses_as_key(root, cache, entry.slice)
            for device in devices.choices(scene, root.at(keys[0]))[:1] if keys else []:
                splices = [each for node in keys for each in _extend_key(root.at(node), device.text)]
                yield Change("keep one entry of the cache for each device", [*device.splices, *splices])


def _uses_as_key(root: Site, cache: str, key: ast.expr) -> list[ast.expr]:
    found = []
    for node in syntax.own_nodes(root.scope):
        match node:
            case (
                ast.Subscript(value=holder, slice=used)
                | ast.Compare(left=used, ops=[ast.In() | ast.NotIn()], comparators=[holder])
            ):
                if root.editor.text(holder) == cache and ast.dump(used) == ast.dump(key):
                    found.append(used)
    return found if len(found) > 1 else []


def _extend_key(key: Site, device: str) -> list[Splice]:
    if isinstance(key.node, ast.Tuple) and key.node.elts:
        return key.editor.surround(key.node.elts[-1], "", f", {device}")
    return key.editor.surround(key.node, "(", f", {device})")


def trace_on_device(scene: Scene) -> Iterator[Change]:
    """Tracing records each device as a constant, which no later move changes."""
    message = scene.finding.error.message if scene.finding.error else ""
    files = dict.fromkeys(each.at(each.document.tree) for each in (*scene.causes, *scene.frames.values()))
    for call in (call for file in files for call in file.calls() if "TorchScript" in message):
        if call.callee == "torch.jit.trace" and len(call.node.args) > 1:
            for is_module in (True, False):

                def edit(site: Site, device: str, is_module: bool = is_module) -> list[Splice]:
                    traced, example = site.node.args[:2]
                    moved = [traced] * is_module + (
                        example.elts if isinstance(example, ast.Tuple) else [example]
                    )
                    later = bindings.following_call(site)
                    splices = site.editor.unchain(later) if later and vocabulary.is_move(later) else []
                    return splices + [s for each in moved for s in site.editor.chain(each, f".to({device})")]

                yield from on_each_device(scene, [call], "trace on {}, where the result will run", edit)
