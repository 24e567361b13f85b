"""Repairs for code that meets `DataParallel` only on a machine with several GPUs."""

import ast
from collections.abc import Iterator

from samedevice.fix import bindings
from samedevice.fix.edit_sites import EditSite, calls_in
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.remedies.placing import rebind
from samedevice.fix.workspace import Change, Splice
from samedevice.model.findings import ModuleNode, RemarkKind
from samedevice.syntax import nodes


def name_own_weight(bug: LocatedBug) -> Iterator[Change]:
    """Replace `next(self.parameters())` with one of the weights, which a replica has as attributes."""
    for request in bug.causes:
        owner, first = request.document.class_of(request.node), request.at(request.parent)
        is_own = (
            nodes.method(request.node) == "parameters"
            and nodes.dotted(nodes.receiver(request.node)) == "self"
        )
        if not (owner and is_own and nodes.called_name(first.node) == "next" and bug.finding.modules):
            continue
        if paths := [
            path
            for module in _modules_of_class(bug.finding.modules, owner.name)
            for path in _weights_in(module)
        ]:
            path = min(
                paths, key=lambda path: (not path.endswith(".weight"), path.count(".") + path.count("["))
            )
            yield Change(
                "use a weight by its name, which works in a replica too",
                first.editor.replace(first.node, f"self{path}"),
            )


def _modules_of_class(tree: ModuleNode, name: str) -> Iterator[ModuleNode]:
    if tree.kind == name:
        yield tree
    for child in tree.children:
        yield from _modules_of_class(child, name)


def _weights_in(module: ModuleNode) -> Iterator[str]:
    """How source code reaches each parameter from the module: `.layers[0].weight`."""
    for child in module.children:
        step = f"[{child.name}]" if child.name.isdecimal() else f".{child.name}"
        if child.kind == "parameter":
            yield step
        yield from (step + path for path in _weights_in(child))


def average_replicas(bug: LocatedBug) -> Iterator[Change]:
    """Take the mean of the vector that holds each replica's loss. For a scalar that changes nothing."""
    description = "take the mean of the replicas' results"
    for call in bug.causes:
        if [type(target) for target, _ in nodes.assigned(call.parent)] == [ast.Name] and _is_used_as_it_is(
            bug, call
        ):
            yield Change(description, call.editor.chain(call.node, ".mean()"))
    for vector in bug.operands(stray=True):
        if targets := bindings.stores_before(vector, nodes.dotted(vector.node)):
            yield Change(description, rebind(vector.at(targets[-1]), f"{vector.text} = {vector.text}.mean()"))
        yield Change(description, vector.editor.chain(vector.node, ".mean()"))


def _is_used_as_it_is(bug: LocatedBug, call: EditSite) -> bool:
    """Whether the call's result is a tensor, and no tuple or dict that holds the vector."""
    return any(bindings.definition(vector) == call for vector in bug.operands(stray=True))


def reach_through_wrapper(bug: LocatedBug) -> Iterator[Change]:
    """Use the module inside the wrapper where there is one."""
    description = "use the module itself, whether or not it is wrapped"
    if bug.failure and isinstance(bug.failure.node, ast.Attribute | ast.Subscript):
        yield Change(description, _unwrapped(bug.failure.at(bug.failure.node.value)))
    elif bug.failure and nodes.method(bug.failure.node) == "load_state_dict":
        wrapped = {
            nodes.dotted(target)
            for site in bug.history(RemarkKind.WRAPPED)
            for target in nodes.targets(site.statement)
        }
        for call in (bug.failure, *calls_in(bug.files)):
            if (
                nodes.method(call.node) in ("load_state_dict", "state_dict")
                and nodes.dotted(nodes.receiver(call.node)) in wrapped
            ):
                yield Change(description, _unwrapped(call.at(nodes.receiver(call.node))))


def _unwrapped(model: EditSite) -> list[Splice]:
    text = f"getattr({model.text}, {model.editor.string('module')}, {model.text})"
    return model.editor.replace(model.node, text) if nodes.dotted(model.node) else []
