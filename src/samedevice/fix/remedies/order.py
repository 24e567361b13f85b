"""Repairs for what was made before the model moved."""

import ast
from collections.abc import Iterator

from samedevice.fix import bindings, device_expressions
from samedevice.fix.remedies.placing import on_each_device
from samedevice.fix.scene import Scene, Site
from samedevice.fix.workspace import Change, Splice
from samedevice.model.codes import Code
from samedevice.model.findings import RemarkKind
from samedevice.syntax import nodes, torch_api


def create_after_move(scene: Scene) -> Iterator[Change]:
    """Put the statement that builds an optimizer or a copy below the one that moves the model."""
    makers = [
        *scene.causes,
        *scene.history(RemarkKind.MADE, RemarkKind.COPIED, RemarkKind.LOADED),
        *reversed(scene.origins),
    ]
    moves = [*scene.history(RemarkKind.MODULE_MOVED), *scene.causes]
    moves += [
        call for each in makers for call in each.at(each.scope).calls() if _moves_what_is_used(call, each)
    ]
    for move in moves:
        if not any(torch_api.is_move(each.node) for each in move.calls()):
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
        used = {nodes.dotted(each) for each in ast.walk(move.statement)}
        for first in reversed(made):
            following = _with_dependants(first, earlier[earlier.index(first) + 1 :])
            if used.isdisjoint(_bound_by(following)):
                yield Change(
                    "build it after the model has moved", move.editor.move_after(following, move.statement)
                )


def _moves_what_is_used(call: Site, maker: Site) -> bool:
    used = {nodes.dotted(each) for each in ast.walk(maker.statement)} - {""}
    return torch_api.is_move(call.node) and nodes.dotted(nodes.receiver(call.node)) in used


def _with_dependants(first: ast.stmt, later: list[ast.stmt]) -> list[ast.stmt]:
    """A statement, and those that use what it binds, such as a scheduler or `load_state_dict`."""
    found = [first]
    for statement in later:
        if _bound_by(found) & {nodes.dotted(each) for each in ast.walk(statement)}:
            found.append(statement)
    return found


def _bound_by(statements: list[ast.stmt]) -> set[str]:
    parts = (node for statement in statements for node in ast.walk(statement))
    return {nodes.dotted(each) for each in parts if bindings.is_target(each)} - {""}


def move_before_optimizer(scene: Scene) -> Iterator[Change]:
    """When the move is in another function, make it here too."""

    def edit(use: Site, device: str) -> list[Splice]:
        model = use.editor.text(nodes.receiver(use.node))
        return use.editor.insert_before(use.statement, f"{model}.to({device})")

    for cause in scene.causes:
        uses = [each for each in cause.at(cause.scope).calls() if nodes.method(each.node) == "parameters"]
        uses = [each for each in uses if each.scope is cause.scope]
        uses.sort(key=lambda each: abs(each.node.lineno - cause.node.lineno))
        yield from on_each_device(scene, uses[:1], "move the model to {} before building its optimizer", edit)


def move_optimizer_state(scene: Scene) -> Iterator[Change]:
    """For a model that moves after training has begun. Loading a state puts it where the parameters are."""
    failure = scene.failure
    if not (failure and nodes.method(failure.node) == "step"):
        return
    optimizer = failure.editor.text(nodes.receiver(failure.node))
    models = {each.name for each in scene.finding.variables if each.kind == "module"}
    calls = (call for file in scene.files for call in file.calls() if torch_api.is_move(call.node))
    moves = [each for each in calls if nodes.dotted(nodes.receiver(each.node)) in models]
    for move in (*scene.history(RemarkKind.MODULE_MOVED), *moves):
        if bindings.is_bound(move, optimizer):
            splices = move.editor.insert_after(
                move.statement, f"{optimizer}.load_state_dict({optimizer}.state_dict())"
            )
            yield Change("move the optimizer's state with the model", splices)


def key_cache_by_device(scene: Scene) -> Iterator[Change]:
    for root in (*scene.causes, *scene.history(RemarkKind.MADE, RemarkKind.ASSIGNED)):
        if scene.finding.code != Code.STALE_COPY and not any(
            nodes.keyword(c.node, "device") for c in root.calls()
        ):
            continue  # it would be made on the CPU for every key
        targets = [target for node in nodes.own_nodes(root.scope) for target, _ in nodes.assigned(node)]
        for entry in (each for each in targets if isinstance(each, ast.Subscript)):
            cache = root.editor.text(entry.value)
            key = bindings.definition(root.at(entry.slice))
            keys = [key.node] if key and key.scope is root.scope else _uses_as_key(root, cache, entry.slice)
            for device in device_expressions.choices(scene, root.at(keys[0]))[:1] if keys else []:
                splices = [each for node in keys for each in _extend_key(root.at(node), device.text)]
                yield Change("keep one entry of the cache for each device", [*device.splices, *splices])


def _uses_as_key(root: Site, cache: str, key: ast.expr) -> list[ast.expr]:
    found = []
    for node in nodes.own_nodes(root.scope):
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
    for call in (call for file in scene.files for call in file.calls() if "TorchScript" in scene.error_text):
        if call.callee == "torch.jit.trace" and len(call.node.args) > 1:
            for is_module in (True, False):

                def edit(site: Site, device: str, is_module: bool = is_module) -> list[Splice]:
                    traced, example = site.node.args[:2]
                    moved = [traced] * is_module + (
                        example.elts if isinstance(example, ast.Tuple) else [example]
                    )
                    later = bindings.following_call(site)
                    splices = site.editor.unchain(later) if later and torch_api.is_move(later) else []
                    return splices + [s for each in moved for s in site.editor.chain(each, f".to({device})")]

                yield from on_each_device(scene, [call], "trace on {}, where the result will run", edit)
