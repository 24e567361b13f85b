"""Registering what a module holds, so that it moves with the module."""

import ast
import re
from collections.abc import Iterator

from samedevice.fix import bindings
from samedevice.fix.edit_sites import EditSite, calls_in
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.provenance import holding_attributes
from samedevice.fix.remedies.placing import asks_for_gradients, is_plain_move
from samedevice.fix.workspace import Change, Splice
from samedevice.model.codes import Code
from samedevice.model.findings import RemarkKind
from samedevice.syntax import nodes, torch_api, vocabulary

_EMPTY_CONTAINER = re.compile(r"\[\s*\]|\{\s*\}|(list|dict|OrderedDict)\(\)")


def register_buffer(bug: LocatedBug) -> Iterator[Change]:
    """Turn a tensor attribute into a buffer. It is not persistent, so that old checkpoints still load."""
    if bug.code in (Code.MODEL_NOT_MOVED, Code.UNREGISTERED_MODULE):
        return
    for name, value in holding_attributes(bug):
        assert value.module_class
        stored = list(map(value.at, value.classes.stores(value.module_class).get(name, [value.node])))
        if vocabulary.holds_device(name) or not all(map(_may_be_buffer, stored)):
            continue
        # For a cache that is filled later, the buffer takes the place of `self.cache = None`.
        first = stored[0] if stored[0].function_name == "__init__" else value
        description = f"make `{name}` a buffer, which moves with the module and stays out of checkpoints"
        yield Change(description, _as_buffer(name, first))


def _may_be_buffer(value: EditSite) -> bool:
    """False for a value that is plainly no tensor, is to be trained, or is registered already."""
    if isinstance(value.node, ast.Call) and vocabulary.makes_other_object(nodes.called_name(value.node)):
        return False
    if value.callee.startswith(("torch.distributions", "torch.Generator")) or _container_kind(value):
        return False
    if asks_for_gradients(value) or any(
        nodes.method(call.node) == "requires_grad_" for call in value.calls()
    ):
        return False
    return not value.classes.is_weight(value.node)


def _as_buffer(name: str, value: EditSite) -> list[Splice]:
    editor, statement = value.editor, value.statement
    opening, closing = f"self.register_buffer({editor.string(name)}, ", ", persistent=False)"
    if len(nodes.assigned(statement)) != 1:
        return _split_assignment(value, opening + value.text + closing)
    unmoved = editor.unchain(value.node) if is_plain_move(value.node) else []
    return editor.replace_targets(statement, opening) + unmoved + editor.surround(statement, "", closing)


def _split_assignment(value: EditSite, own_line: str) -> list[Splice]:
    """Turn `self.a, self.b = x, y` into a line for each pair, with `own_line` for that of `value`."""
    editor, statement = value.editor, value.statement
    pairs, indent = nodes.assigned(statement), editor.indentation(statement)
    if not pairs or indent is None or statement.lineno != statement.end_lineno:
        return []
    targets = {nodes.dotted(target) for target, _ in pairs}
    reads_target = any(targets & nodes.names_in(source) for _, source in pairs)
    shares_value = len({source for _, source in pairs}) < len(pairs)  # `a = b = x`
    if reads_target or shares_value:
        return []
    lines = [
        own_line if source is value.node else f"{value.at(target).text} = {value.at(source).text}"
        for target, source in pairs
    ]
    return editor.replace(statement, f"{editor.newline}{indent}".join(lines))


def register_container(bug: LocatedBug) -> Iterator[Change]:
    """Turn a plain list or dict into PyTorch's own, for modules or for parameters."""
    factories = [
        site for site in (*bug.history(RemarkKind.MADE), *bug.causes) if site.callee in torch_api.FACTORIES
    ]
    for name, value in holding_attributes(bug):
        kind = _container_kind(value)
        making_stray = [
            site.at(site.statement) for site in factories if site.module_class is value.module_class
        ]
        holds_parameters = any(call.callee in torch_api.PARAMETER for call in calls_in(making_stray))
        holds_plain_tensors = bool(making_stray) and not holds_parameters
        if kind and not holds_plain_tensors:
            family = "Parameter" if holds_parameters else "Module"
            containers = [value, *_nested_containers(name, value)]
            splices = [splice for container in containers for splice in _wrap(container, family)]
            description = f"make `{name}` a `{family}{kind}`, whose contents move and train with the module"
            yield Change(description, splices)


def register_wrapped_module(bug: LocatedBug) -> Iterator[Change]:
    """Register the module that `self.name = wrap(module)` hides in a cache or a partial."""
    for cause in bug.causes:
        for target, value in nodes.assigned(cause.node):
            name, given = nodes.own_attribute(target), value.args if isinstance(value, ast.Call) else []
            if name and given and isinstance(given[0], ast.Name):
                splices = cause.editor.insert_before(cause.node, f"self.{name}_module = {given[0].id}")
                yield Change(f"register the module inside `{name}`, so that it moves and is saved", splices)


def _container_kind(value: EditSite) -> str | None:
    """`List` or `Dict` for a plain container: the ending of the name of PyTorch's own."""
    node = bindings.resolved(value).node
    called = nodes.called_name(node) if isinstance(node, ast.Call) else ""
    if isinstance(node, ast.List | ast.ListComp | ast.Tuple) or called == "list":
        return "List"
    if isinstance(node, ast.Dict | ast.DictComp) or called in ("dict", "OrderedDict"):
        return "Dict"
    return None


def _nested_containers(name: str, container: EditSite) -> list[EditSite]:
    """The plain containers that are written into this one."""
    members = nodes.members(container.node)
    for call in container.calls_in_scope():
        if nodes.method(call.node) == "append" and nodes.own_attribute(nodes.receiver(call.node)) == name:
            members += call.node.args
    return [member for member in map(container.at, members) if _container_kind(member)]


def _wrap(container: EditSite, family: str) -> list[Splice]:
    editor = container.editor
    wrapper, imports = editor.spell(f"torch.nn.{family}{_container_kind(container)}")
    if _EMPTY_CONTAINER.fullmatch(container.text):
        return imports + editor.replace(container.node, f"{wrapper}()")
    if isinstance(container.node, ast.Tuple) and not container.text.startswith("("):
        return imports + editor.surround(container.node, f"{wrapper}([", "])")
    return imports + editor.surround(container.node, f"{wrapper}(", ")")
