"""Giving a module a property, which is worked out at each use and so follows the module's moves."""

import ast
from collections.abc import Collection, Iterator

from samedevice.fix import bindings
from samedevice.fix.edit_sites import EditSite
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.provenance import ModuleAttribute, holding_attributes
from samedevice.fix.remedies.placing import on_each_device
from samedevice.fix.workspace import Change, Splice
from samedevice.model.findings import RemarkKind
from samedevice.syntax import nodes, torch_api, vocabulary
from samedevice.syntax.document import Function


def make_property(bug: LocatedBug) -> Iterator[Change]:
    """Turn into a property a device, a distribution or a view that was taken before the module moved."""
    for name, value in (*holding_attributes(bug), *_attributes_read_by_steps(bug)):
        if _is_only_definition(name, value) and _reads_only_self(value) and _can_be_recomputed(value):
            yield from _as_property(name, value, value.text)


def follow_parameters(bug: LocatedBug) -> Iterator[Change]:
    """Turn a module's stale `self.device` into a property, if its constructor has no other use for it."""
    for name, value in holding_attributes(bug):
        uses = [node for node in ast.walk(value.scope) if nodes.own_attribute(node) == name]
        stores = value.classes.stores(value.module_class).values() if value.module_class else ()
        has_weights = any(value.classes.makes_weights(stored) for values in stores for stored in values)
        if _is_only_definition(name, value) and len(uses) == 1 and has_weights:
            yield from _as_property(name, value, "next(self.parameters()).device")


def _as_property(name: str, value: EditSite, returned: str) -> Iterator[Change]:
    """Replace the statement that sets an attribute with a property."""
    removal = value.editor.delete(value.statement)
    addition = _add_property(value.at(value.scope), name, returned)
    if removal and addition:
        yield Change(f"make `{name}` a property, so that it follows the module", removal + addition)


def bind_at_each_use(bug: LocatedBug) -> Iterator[Change]:
    """Turn a lambda that a module keeps into a method, and any other callable into a property.

    Either is bound to the object that it is asked of, and so to a replica.
    """
    for name, value in holding_attributes(bug):
        is_lambda = isinstance(value.node, ast.Lambda)
        own = {found.arg for found in ast.walk(value.node) if isinstance(found, ast.arg)}
        if not (_is_only_definition(name, value) and _reads_only_self(value, own)):
            continue
        method, removal = value.at(value.scope), value.editor.delete(value.statement)
        if is_lambda:
            header = f"def {name}({', '.join(filter(None, ['self', ast.unparse(value.node.args)]))}):"
            addition = _add_method(method, [header], value.at(value.node.body).text)
        else:
            addition = _add_property(method, name, value.text)
        if removal and addition:
            kind = "method" if is_lambda else "property"
            yield Change(f"make `{name}` a {kind}, which each replica binds to itself", removal + addition)


def _attributes_read_by_steps(bug: LocatedBug) -> Iterator[ModuleAttribute]:
    """`self.device`, for a stray that `torch.ones(2, device=self.device)` made."""
    for step in bug.history(RemarkKind.MADE, RemarkKind.DERIVED):
        for node in ast.walk(step.node):
            name = nodes.own_attribute(node)
            if name and (value := bindings.definition(step.at(node))):
                yield ModuleAttribute(name, value)


def _is_only_definition(name: str, value: EditSite) -> bool:
    """Whether one unconditional statement of a module's method sets the attribute, and sets nothing else."""
    owner, method = value.module_class, value.scope
    if not (owner and isinstance(method, Function) and value.statement in method.body):
        return False
    return len(value.classes.stores(owner).get(name, [])) == len(nodes.assigned(value.statement)) == 1


def _reads_only_self(value: EditSite, own: Collection[str] = ()) -> bool:
    """Whether the value comes from `self`, and needs no variable of its method but those in `own`."""
    names = {node.id for node in ast.walk(value.node) if isinstance(node, ast.Name)}
    return "self" in names and all(bindings.is_global(value, name) for name in names - {"self", *own})


def _can_be_recomputed(value: EditSite) -> bool:
    """False for a copy or a random draw, which must keep its first value."""
    if value.callee.startswith("torch.distributions") or nodes.last_name(value.node) == "device":
        return not any(vocabulary.copies_or_draws(nodes.called_name(call.node)) for call in value.calls())
    is_view = nodes.method(value.node) in torch_api.VIEWS or nodes.last_name(value.node) == "T"
    return is_view and all(nodes.method(call.node) in torch_api.VIEWS for call in value.calls())


def define_device(bug: LocatedBug) -> Iterator[Change]:
    """For a `.device` that a module lacks: define it, or use something else that has the device."""
    use = _device_attribute(bug.failure) if bug.failure else None
    if use is None:
        return
    owner = use.document.class_of(use.node) if nodes.own_attribute(use.node) else None
    if owner is None:
        text = f"next({use.at(use.node.value).text}.parameters()).device"
        yield Change("ask the module's parameters for their device", use.editor.replace(use.node, text))
    elif use.function_name not in ("", "__init__"):
        first_method = use.at(next(member for member in owner.body if isinstance(member, Function)))
        for tensors in ("parameters", "buffers"):
            splices = _add_property(first_method, "device", f"next(self.{tensors}()).device")
            yield Change(f"define `device` as that of the module's {tensors}", splices)
    yield from on_each_device(
        bug, [use], "use {}", lambda site, device: site.editor.replace(site.node, device)
    )


def _device_attribute(site: EditSite) -> EditSite | None:
    """The outermost `x.device` within a site."""
    attributes = (node for node in ast.walk(site.node) if isinstance(node, ast.Attribute))
    return next((site.at(node) for node in attributes if node.attr == "device"), None)


def _add_property(method: EditSite, name: str, value: str) -> list[Splice]:
    """Insert, below a method, a property that returns `value`."""
    return _add_method(method, ["@property", f"def {name}(self):"], value)


def _add_method(method: EditSite, header: list[str], value: str) -> list[Splice]:
    outer, inner = method.editor.indentation(method.node), method.editor.indentation(method.node.body[-1])
    if outer is None or inner is None:
        return []
    body = f"{inner[len(outer) :]}return {value}"
    return method.editor.insert_after(method.node, "", *header, body)
