"""What the remedies that put something on a device share."""

import ast
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from samedevice.fix import bindings, device_expressions
from samedevice.fix.scene import Scene, Site
from samedevice.fix.workspace import Change, Splice
from samedevice.syntax import nodes, torch_api

_SEQUENCES = (ast.List, ast.ListComp, ast.Tuple)


def on_each_device(
    scene: Scene, sites: Sequence[Site], description: str, edit: Callable[[Site, str], list[Splice]]
) -> Iterator[Change]:
    """Make an edit at all of `sites`, once for each name of the device, which is `{}` in `description`."""
    options = [device_expressions.choices(scene, site) for site in sites]
    for variant in range(max(map(len, options)) if options and all(options) else 0):
        chosen = [each[min(variant, len(each) - 1)] for each in options]
        edits = [edit(site, device.text) for site, device in zip(sites, chosen, strict=True)]
        if all(edits):
            splices = [each for group in (*(device.splices for device in chosen), *edits) for each in group]
            yield Change(description.replace("{}", f"`{chosen[0].text}`"), splices)


def interleaved(ways: Iterable[Iterator[Change]]) -> Iterator[Change]:
    """The first variant of each way, then the second of each."""
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*ways)))


def chain_move(site: Site, device: str) -> list[Splice]:
    return site.editor.chain(site.node, f".to({device})")


def set_device(site: Site, device: str) -> list[Splice]:
    return site.editor.set_keyword(site.node, "device", device)


def is_data_code(site: Site) -> bool:
    owner = site.document.class_of(site.node)
    bases = site.file.classes.outside_bases(owner) if owner else set()
    name = getattr(site.scope, "name", "")
    return name == "__getitem__" or "collate" in name or any(base.endswith("Dataset") for base in bases)


def is_written_in_place(site: Site) -> bool:
    """If so, moving the value here would send the write to a copy, and lose it."""
    node, parent = site.node, site.parent
    if bindings.is_target(node):
        return True
    if isinstance(parent, ast.Attribute | ast.Subscript) and parent.value is node:
        name = nodes.last_name(parent)
        return name.endswith("_") or name in ("append", "backward") or is_written_in_place(site.at(parent))
    call = next((each for each in site.document.ancestors(node) if isinstance(each, ast.Call)), None)
    if site.document.callee(call).startswith("torch.distributed."):
        return True
    if isinstance(parent, ast.Call) and parent.args[:1] == [node] and site.at(parent).callee:
        return nodes.last_name(parent.func).endswith("_")
    return isinstance(parent, ast.keyword) and parent.arg == "out"


def kind_of(scene: Scene, site: Site) -> str:
    """`module`, `dict`, `list`, `other` for any other holder of tensors, or else `tensor`."""
    name = nodes.dotted(site.node)
    known = next((each.kind for each in scene.variables(site) if each.name == name), "")
    if known in ("tensor", "module"):
        return known
    if name == "self" or (isinstance(site.parent, ast.Call) and site.parent.func is site.node):
        return "module"
    text, value = site.text.replace("'", '"'), (bindings.definition(site) or site).node
    paths = [each.known_as or "" for each in scene.finding.arguments]
    inside = next((path[len(text) :] for path in paths if path.startswith(f"{text}[")), "")
    is_spread = isinstance(site.parent, ast.keyword) and site.parent.arg is None
    if isinstance(value, ast.Dict | ast.DictComp) or inside.startswith('["') or is_spread:
        return "dict"
    if isinstance(value, _SEQUENCES) or inside or isinstance(site.parent, ast.Starred):
        return "list"
    return "other" if known == "container" else "tensor"


def moved_text(scene: Scene, site: Site, move: str, *, mixed: bool = False) -> str | None:
    """The site's expression with `move`, such as `.cpu()`, applied to the tensors that it is or holds.

    A `mixed` container also holds other things.
    """
    text, is_tensor = site.editor.operand(site.node), site.editor.spell("torch.is_tensor")[0]
    value = f"value{move} if {is_tensor}(value) else value" if mixed else f"value{move}"
    return {
        "dict": f"{{key: {value} for key, value in {text}.items()}}",
        "list": f"[{value} for value in {text}]",
        "other": None,
    }.get(kind_of(scene, site), text + move)


def apply_move(scene: Scene, site: Site, move: str) -> list[Splice]:
    """Apply `move` to the value at a site, be it an expression, or a target of a loop or an assignment."""
    editor, text = site.editor, moved_text(scene, site, move)
    if text is None:
        return []
    if bindings.is_target(site.node) and not isinstance(site.parent, ast.AugAssign):
        return rebind(site, f"{site.text} = {text}")
    if is_written_in_place(site) or isinstance(site.node, ast.Starred | ast.Constant):
        return []
    if site.callee in torch_api.PARAMETER or "requires_grad=True" in site.text:
        return []  # the copy would be no leaf, and would not be trained
    if kind_of(scene, site) in ("dict", "list"):
        is_indexed = isinstance(site.parent, ast.Subscript) and site.parent.value is site.node
        return [] if is_indexed else editor.replace(site.node, text)
    if torch_api.is_move_to_cpu(site.node):
        return editor.unchain(site.node, move)
    return editor.chain(site.node, move)


def rebind(target: Site, line: str) -> list[Splice]:
    """Insert a line right after a loop or an assignment has bound `target`."""
    if any(isinstance(each, ast.comprehension) for each in target.document.ancestors(target.node)):
        return []
    statement = target.statement
    if isinstance(statement, ast.For | ast.With):
        return target.editor.insert_before(statement.body[0], line)
    return target.editor.insert_after(statement, line)
