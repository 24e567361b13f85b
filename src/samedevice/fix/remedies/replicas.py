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
        if not (owner and bug.finding.modules) or ast.unparse(first.node) != "next(self.parameters())":
            continue
        modules = _modules_of_class(bug.finding.modules, owner.name)
        paths = [path for module in modules for path in _weights_in(module)]
        for path in sorted(paths, key=lambda path: (not path.endswith(".weight"), len(path)))[:1]:
            splices = first.editor.replace(first.node, f"self{path}")
            yield Change("use a weight by its name, which works in a replica too", splices)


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
    for vector in bug.operands(stray=True):
        defined = bindings.definition(vector)
        if defined in bug.causes and defined:
            yield Change(description, defined.editor.chain(defined.node, ".mean()"))
        elif targets := bindings.stores_before(vector, nodes.dotted(vector.node)):
            yield Change(description, rebind(vector.at(targets[-1]), f"{vector.text} = {vector.text}.mean()"))
        yield Change(description, vector.editor.chain(vector.node, ".mean()"))


def reach_through_wrapper(bug: LocatedBug) -> Iterator[Change]:
    """Use the module inside the wrapper where there is one."""
    description = "use the module itself, whether or not it is wrapped"
    if bug.failure and isinstance(bug.failure.node, ast.Attribute | ast.Subscript):
        yield Change(description, _unwrapped(bug.failure.at(bug.failure.node.value)))
    elif bug.failure and nodes.method(bug.failure.node) == "load_state_dict":
        # The wrapper is the one that loads, or else it is the one that has saved.
        savers = [call for call in calls_in(bug.files) if nodes.method(call.node) == "state_dict"]
        targets = (
            target for site in bug.history(RemarkKind.WRAPPED) for target in nodes.targets(site.statement)
        )
        wrapped = set(map(nodes.dotted, targets))
        models = [call.at(nodes.receiver(call.node)) for call in (bug.failure, *savers)]
        for model in sorted(models, key=lambda model: model.text not in wrapped):
            yield Change(description, _unwrapped(model))


def _unwrapped(model: EditSite) -> list[Splice]:
    text = f"getattr({model.text}, {model.editor.string('module')}, {model.text})"
    return model.editor.replace(model.node, text) if nodes.dotted(model.node) else []
