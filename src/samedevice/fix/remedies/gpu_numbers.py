"""Replacing the number of a GPU that the machine lacks."""

import ast
from collections.abc import Iterator

from samedevice.fix import bindings
from samedevice.fix.edit_sites import EditSite
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.workspace import Change
from samedevice.model.devices import CURRENT_GPU, FIRST_GPU, Device
from samedevice.syntax import definitions, nodes, torch_api, vocabulary
from samedevice.syntax.document import Document

# Each positional argument of these calls may be a GPU's number.
_CALLS_GIVEN_A_GPU = ("cuda", "to", "device", "set_device")


def use_present_gpu(bug: LocatedBug) -> Iterator[Change]:
    """Change the number where it is written. The finding's cause is that place, if diagnosis found it."""
    # Each expression to look into, and whether its whole value is known to choose the GPU.
    pending = [(_with_its_list(cause), True) for cause in bug.causes]
    for frame in reversed(bug.frames.values()):
        pending.append((frame if isinstance(frame.node, ast.expr) else frame.at(frame.statement), False))
    for site, chooses_gpu in pending:  # which grows as it is read
        for part in _parts(site):
            is_number = _is_given_as_gpu(part) or (chooses_gpu and part.node is site.node)
            yield from _renumber(part, is_number)
            pending += [source for source in _sources(part, is_number) if source not in pending]


def _parts(site: EditSite) -> Iterator[EditSite]:
    """The expressions within a site, but not the condition of `a if use_gpu else b`, which is no number."""
    pending = [site.node]
    for node in pending:  # which grows as it is read
        if isinstance(node, ast.expr):
            yield site.at(node)
        pending += [node.body, node.orelse] if isinstance(node, ast.IfExp) else ast.iter_child_nodes(node)


def _with_its_list(site: EditSite) -> EditSite:
    """`[0, 1]` for the `1` in it, since a list of GPUs is changed as a whole."""
    return site.at(site.parent) if isinstance(site.parent, ast.List) else site


def _sources(site: EditSite, is_number: bool) -> list[tuple[EditSite, bool]]:
    """What may give a name its value, each with whether that value chooses the GPU."""
    name = definitions.name_read_by(site.node)
    if name and (is_number or vocabulary.gives_gpu_number(name)):
        return [(site.at(value), True) for value in definitions.values_given_to(name, site.document)]
    defined = bindings.definition(site)
    return [(defined, False)] if defined else []


def _is_given_as_gpu(site: EditSite) -> bool:
    """True of `n` in `x.cuda(n)`, `f(device=n)`, `f(device_ids=n)` and `f"cuda:{n}"`."""
    match site.parent:
        case ast.keyword(arg="device" | "device_ids"):
            return True
        case ast.Call(args=arguments) as call:
            return site.node in arguments and nodes.called_name(call) in _CALLS_GIVEN_A_GPU
        case ast.FormattedValue() as field:
            return torch_api.is_device(site.at(field).parent)
    return False


def _renumber(site: EditSite, is_number: bool) -> Iterator[Change]:
    """The changes to this one node."""
    node, editor = site.node, site.editor
    if isinstance(site.parent, ast.keyword) and site.parent.arg == "device_ids":
        call = site.at(site.parent).parent
        yield Change("use the GPUs that the machine has", editor.remove_keyword(call, "device_ids"))
    device = _device_named_by(node)
    if device and device.number:
        yield _present_gpu(site, device.number)
    elif _is_later_gpu(node) and _is_given_as_gpu(site):
        yield _present_gpu(site, node.value)
    elif is_number and _is_later_gpu(node):
        yield Change("use the first GPU, which every machine has", editor.replace(node, "0"))
    elif is_number and isinstance(node, ast.List) and any(map(_is_later_gpu, node.elts)):
        yield Change("use the first GPU, which every machine has", editor.replace(node, "[0]"))


def _present_gpu(literal: EditSite, number: int) -> Change:
    """Replace `"cuda:1"`, or a `1` that is given as a device."""
    editor, is_name = literal.editor, isinstance(literal.node.value, str)
    if not _names_first_gpu(literal.document):
        text = literal.text.replace(literal.node.value, str(CURRENT_GPU)) if is_name else "0"
        return Change("use a GPU that the machine has", editor.replace(literal.node, text))
    # Code that also names the first GPU means to use two where it can.
    torch, imports = editor.spell("torch")
    last = f"min({number}, {torch}.cuda.device_count() - 1)"
    text = "f" + editor.string(f"{CURRENT_GPU}:{{{last}}}") if is_name else last
    return Change("use the last GPU that the machine has", imports + editor.replace(literal.node, text))


def _names_first_gpu(document: Document) -> bool:
    return any(
        _device_named_by(constant) == FIRST_GPU
        or (_is_number(constant) and constant.value == 0 and _is_given_as_gpu(EditSite(document, constant)))
        for constant in document.all(ast.Constant)
    )


def _device_named_by(node: ast.AST) -> Device | None:
    """The GPU that a string such as `"cuda:1"` names."""
    if not (isinstance(node, ast.Constant) and isinstance(node.value, str)):
        return None
    device = Device.of(node.value)
    return device if device.type == CURRENT_GPU.type else None


def _is_number(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) is int


def _is_later_gpu(node: ast.AST) -> bool:
    """Whether this is a number that, as a GPU's, would not be the first."""
    return _is_number(node) and ast.literal_eval(node) > 0
