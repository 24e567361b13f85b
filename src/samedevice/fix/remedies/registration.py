"""Making what a module holds move with it."""

import ast
import re
from collections.abc import Iterator

from samedevice.fix import bindings
from samedevice.fix.remedies.placing import on_each_device
from samedevice.fix.scene import Scene, Site
from samedevice.fix.workspace import Change, Splice
from samedevice.model.codes import Code
from samedevice.model.findings import RemarkKind
from samedevice.syntax import nodes, torch_api, vocabulary
from samedevice.syntax.document import Function

_CONTAINERS = {
    "List": (ast.List, ast.ListComp, ast.Tuple),
    "Dict": (ast.Dict, ast.DictComp),
}
_VIEWS = torch_api.VIEWS


def _attributes(scene: Scene) -> Iterator[tuple[str, Site]]:
    """The attributes of modules that hold the stray: each name, with a value that is assigned to it."""
    held = {
        name
        for each in scene.finding.arguments
        if each.stray
        for name in re.findall(r"\.(\w+)", each.known_as or "")
    }
    uses = [site.at(node) for site in scene.operands(stray=True) for node in ast.walk(site.node)]
    for site in (*scene.history(RemarkKind.ASSIGNED, RemarkKind.STALE_DEVICE), *scene.causes):
        pairs = [(nodes.own_attribute(target), value) for target, value in nodes.assigned(site.statement)]
        for name, value in pairs if site.module_class else []:
            if name and (len(pairs) == 1 or name in held or site.node in ast.walk(value)):
                yield name, site.at(value)
    for site in uses:
        if site.module_class and (name := nodes.own_attribute(site.node)):
            yield from (
                (name, site.at(value)) for value in site.file.classes.stores(site.module_class).get(name, [])
            )


def _container_kind(value: Site) -> str | None:
    node = (bindings.definition(value) or value).node
    builtin = (
        nodes.last_name(node.func).removeprefix("Ordered").capitalize() if isinstance(node, ast.Call) else ""
    )
    return next(
        (kind for kind, types in _CONTAINERS.items() if isinstance(node, types) or builtin == kind), None
    )


def register_buffer(scene: Scene) -> Iterator[Change]:
    if scene.finding.code in (Code.MODEL_NOT_MOVED, Code.UNREGISTERED_MODULE):
        return
    for name, value in _attributes(scene):
        assert value.module_class
        stores = value.file.classes.stores(value.module_class).get(name, [value.node])
        # For a cache that is filled later, the buffer takes the place of `self.cache = None`.
        first = value.at(stores[0]) if getattr(value.at(stores[0]).scope, "name", "") == "__init__" else value
        is_tensor = not any(map(_is_no_buffer, map(value.at, stores))) and not vocabulary.holds_device(name)
        if is_tensor and (splices := _as_buffer(name, first)):
            yield Change(
                f"make `{name}` a buffer, which moves with the module and stays out of checkpoints", splices
            )


def _is_no_buffer(value: Site) -> bool:
    classes = value.file.classes
    is_object = value.callee.startswith(("torch.distributions", "torch.Generator")) or bool(
        isinstance(value.node, ast.Call)
        and re.fullmatch(r"[A-Z]\w*(?<!Tensor)(?<!Variable)", nodes.last_name(value.node.func))
    )
    is_trained = "requires_grad" in value.text and "requires_grad=False" not in value.text
    return is_object or is_trained or classes.is_weight(value.node) or bool(_container_kind(value))


def _as_buffer(name: str, value: Site) -> list[Splice]:
    editor, statement = value.editor, value.statement
    pairs, indent = nodes.assigned(statement), editor.indentation(statement)
    opening, closing = f"self.register_buffer({editor.string(name)}, ", ", persistent=False)"
    if len(pairs) == 1:
        is_moved = torch_api.is_move(value.node) and len(nodes.arguments(value.node)) <= 1
        unmoved = editor.unchain(value.node) if is_moved else []
        return editor.replace_targets(statement, opening) + unmoved + editor.surround(statement, "", closing)
    # `self.a, self.b = x, y` becomes a line for each, unless a later value reads an earlier target.
    targets = {nodes.dotted(target) for target, _ in pairs}
    reads = {nodes.dotted(each) for _, node in pairs for each in ast.walk(node)}
    is_one_line = statement.lineno == statement.end_lineno and indent is not None
    if not is_one_line or targets & reads or len({node for _, node in pairs}) < max(len(pairs), 1):
        return []
    lines = [
        opening + value.text + closing
        if node is value.node
        else f"{editor.text(target)} = {editor.text(node)}"
        for target, node in pairs
    ]
    return editor.replace(statement, f"{editor.newline}{indent}".join(lines))


def register_container(scene: Scene) -> Iterator[Change]:
    made = [*scene.history(RemarkKind.MADE), *scene.causes]
    tensors = [each for each in made if each.callee in torch_api.FACTORIES]
    for name, value in _attributes(scene):
        own = [each.at(each.statement) for each in tensors if each.module_class is value.module_class]
        holds_parameters = any(call.callee in torch_api.PARAMETER for each in own for call in each.calls())
        if (kind := _container_kind(value)) and (holds_parameters or not own):
            family = "Parameter" if holds_parameters else "Module"
            splices = [splice for each in (value, *_nested(name, value)) for splice in _wrap(each, family)]
            yield Change(
                f"make `{name}` a `{family}{kind}`, whose contents move and train with the module", splices
            )


def _nested(name: str, value: Site) -> list[Site]:
    """The plain containers that are written into this one."""
    members = nodes.members(value.node)
    for call in value.at(value.scope).calls():
        if nodes.method(call.node) == "append" and nodes.own_attribute(nodes.receiver(call.node)) == name:
            members += call.node.args
    return [each for each in map(value.at, members) if _container_kind(each)]


def _wrap(value: Site, family: str) -> list[Splice]:
    spelled, imports = value.editor.spell(f"torch.nn.{family}{_container_kind(value)}")
    if re.fullmatch(r"\[\s*\]|\{\s*\}|(list|dict|OrderedDict)\(\)", value.text):
        return imports + value.editor.replace(value.node, f"{spelled}()")
    if isinstance(value.node, ast.Tuple) and not value.text.startswith("("):
        return imports + value.editor.surround(value.node, f"{spelled}([", "])")
    return imports + value.editor.surround(value.node, f"{spelled}(", ")")


def make_property(scene: Scene) -> Iterator[Change]:
    """For a device, a distribution or a view that was taken from the module's tensors before they moved."""
    found = list(_attributes(scene))
    for step in scene.history(RemarkKind.MADE, RemarkKind.DERIVED):
        used = [each for each in ast.walk(step.node) if nodes.own_attribute(each)]
        found += [(nodes.own_attribute(n), value) for n in used if (value := bindings.definition(step.at(n)))]
    for name, value in found:
        owner, initializer = value.module_class, value.scope
        if not (name and owner and isinstance(initializer, Function) and value.statement in initializer.body):
            continue
        names = {each.id for each in ast.walk(value.node) if isinstance(each, ast.Name)}
        is_local = any(
            bindings.is_parameter(value, n) or bindings.stores(initializer, n) for n in names - {"self"}
        )
        is_only = (
            len(value.file.classes.stores(owner).get(name, [])) == len(nodes.assigned(value.statement)) == 1
        )
        if _can_be_recomputed(value) and "self" in names and is_only and not is_local:
            removal, addition = (
                value.editor.delete(value.statement),
                _property(value.at(initializer), name, value.text),
            )
            if removal and addition:
                yield Change(f"make `{name}` a property, so that it follows the module", removal + addition)


def _can_be_recomputed(value: Site) -> bool:
    """Not a copy or a random draw, which must keep its first value."""
    if value.callee.startswith("torch.distributions") or nodes.last_name(value.node) == "device":
        return not any(
            re.search(r"rand|clone|copy|sample", nodes.last_name(each.node.func)) for each in value.calls()
        )
    is_view = nodes.method(value.node) in _VIEWS or nodes.last_name(value.node) == "T"
    return is_view and all(nodes.method(each.node) in _VIEWS for each in value.calls())


def _property(method: Site, name: str, value: str) -> list[Splice]:
    outer, inner = method.editor.indentation(method.node), method.editor.indentation(method.node.body[-1])
    if outer is None or inner is None:
        return []
    return method.editor.insert_after(
        method.node, "", "@property", f"def {name}(self):", f"{inner[len(outer) :]}return {value}"
    )


def define_device(scene: Scene) -> Iterator[Change]:
    failure = scene.failure
    uses = (
        [
            failure.at(n)
            for n in ast.walk(failure.node)
            if nodes.last_name(n) == "device" and isinstance(n, ast.Attribute)
        ]
        if failure
        else []
    )
    for use in uses[:1]:
        owner = use.document.class_of(use.node) if nodes.own_attribute(use.node) else None
        if owner and isinstance(use.scope, Function) and use.scope.name != "__init__":
            anchor = next(each for each in owner.body if isinstance(each, Function))
            for held in ("parameters", "buffers"):
                splices = _property(use.at(anchor), "device", f"next(self.{held}()).device")
                yield Change(f"define `device` as that of the module's {held}", splices)
        elif not owner:
            text = f"next({use.editor.text(use.node.value)}.parameters()).device"
            yield Change("ask the module's parameters for their device", use.editor.replace(use.node, text))
        yield from on_each_device(
            scene, [use], "use {}", lambda site, device: site.editor.replace(site.node, device)
        )


def keep_leaf(scene: Scene) -> Iterator[Change]:
    """A moved copy of a parameter is a plain result, which no module registers and no optimizer takes."""
    places = (*scene.causes, *scene.history(RemarkKind.MOVED, RemarkKind.ASSIGNED))
    for move in (call for each in places for call in each.calls() if torch_api.is_move(call.node)):
        editor, made = move.editor, move.at(nodes.receiver(move.node))
        made = bindings.definition(made) or made
        suffix = move.text[move.text.rindex(f".{nodes.method(move.node)}") :]
        target = torch_api.destination(move.node)
        dropped = editor.unchain(move.node)
        if made.callee in torch_api.PARAMETER and made.node.args:
            if any(nodes.own_attribute(each) for each, _ in nodes.assigned(move.statement)):
                yield Change("let the parameter move with its module", dropped, needs_follow_up=True)
            yield Change(
                "move the data, then make it a parameter", dropped + editor.chain(made.node.args[0], suffix)
            )
        elif made.callee in torch_api.FACTORIES and target and torch_api.is_device(target):
            splices = dropped + editor.set_keyword(made.node, "device", editor.text(target))
            yield Change("make the tensor on its device, so that it stays a leaf", splices)
        if nodes.method(made.node) == "requires_grad_":
            yield Change(
                "move the tensor before it asks for gradients",
                dropped + editor.chain(nodes.receiver(made.node), suffix),
            )
        elif isinstance(made.node, ast.Call) and nodes.keyword(made.node, "requires_grad"):
            splices = editor.remove_keyword(made.node, "requires_grad") + editor.chain(
                move.node, ".requires_grad_()"
            )
            yield Change("move the tensor before it asks for gradients", splices)
