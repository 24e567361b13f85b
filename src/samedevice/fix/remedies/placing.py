"""What the remedies that put something on a device share."""

import ast
import enum
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from samedevice.fix import bindings, device_expressions
from samedevice.fix.edit_sites import EditSite
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.workspace import Change, Splice
from samedevice.model.findings import VariableKind
from samedevice.syntax import nodes, torch_api, vocabulary

# Makes an edit at a site, given the source of a device. It gives no splices if it cannot.
DeviceEdit = Callable[[EditSite, str], list[Splice]]


class Movable(enum.Enum):
    """What an expression holds, which decides how it can be moved."""

    TENSOR = enum.auto()
    MODULE = enum.auto()
    DICT = enum.auto()
    LIST = enum.auto()  # or a tuple
    OTHER_HOLDER = enum.auto()  # of tensors, which no edit knows how to move


def on_each_device(
    bug: LocatedBug, sites: Sequence[EditSite], description: str, edit: DeviceEdit
) -> Iterator[Change]:
    """Make an edit at all of `sites`, once for each name of the device, which is `{}` in `description`."""
    choices_by_site = [device_expressions.choices(bug, site) for site in sites]
    if not sites or not all(choices_by_site):
        return
    for variant in range(max(map(len, choices_by_site))):
        # A site that runs out of choices stays with its last.
        devices = [choices[min(variant, len(choices) - 1)] for choices in choices_by_site]
        edits = [edit(site, device.text) for site, device in zip(sites, devices, strict=True)]
        if all(edits):
            definitions = [splice for device in devices for splice in device.splices]
            splices = [*definitions, *itertools.chain(*edits)]
            parts = edits if len(edits) > 1 else []
            yield Change(description.replace("{}", f"`{devices[0].text}`"), splices, parts=parts)


def interleaved(ways: Iterable[Iterator[Change]]) -> Iterator[Change]:
    """The first variant of each way, then the second of each."""
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*ways)))


def chain_move(site: EditSite, device: str) -> list[Splice]:
    """`x` becomes `x.to(device)`."""
    return site.editor.chain(site.node, f".to({device})")


def set_device(call: EditSite, device: str) -> list[Splice]:
    """`f(x)` becomes `f(x, device=device)`."""
    return call.editor.set_keyword(call.node, "device", device)


def redirect(move: EditSite, device: str) -> list[Splice]:
    """`x.cuda()` or `x.to(other)` becomes `x.to(device)`."""
    destination, moved = torch_api.destination(move.node), move.at(nodes.receiver(move.node))
    if moved.callee in torch_api.FACTORIES and is_plain_move(move.node):
        return set_device(moved, device) + move.editor.unchain(move.node)
    if nodes.method(move.node) == "to" and destination:
        return move.editor.replace(destination, device)
    return move.editor.unchain(move.node, f".to({device})")


def without_placement(call: EditSite) -> list[Splice]:
    """Take from a call whatever sends its result to a GPU."""
    if torch_api.is_move(call.node):
        dtypes = [given for given in nodes.arguments(call.node) if torch_api.is_dtype(call.document, given)]
        return call.editor.unchain(call.node, f".to({call.at(dtypes[0]).text})" if dtypes else "")
    if call.callee in torch_api.FACTORIES and torch_api.is_device(nodes.keyword(call.node, "device")):
        return call.editor.remove_keyword(call.node, "device")
    return []


def is_plain_move(node: ast.AST | None) -> bool:
    """Whether this is a move that is given nothing but its device, and so can be taken away whole."""
    return isinstance(node, ast.Call) and torch_api.is_move(node) and len(nodes.arguments(node)) <= 1


def is_data_code(site: EditSite) -> bool:
    """Whether the site is in a data set or a collate function, which a loader's workers may run."""
    if site.function_name == "__getitem__" or vocabulary.collates_batches(site.function_name):
        return True
    owner = site.document.class_of(site.node)
    return owner is not None and any(base.endswith("Dataset") for base in site.classes.outside_bases(owner))


def is_written_in_place(site: EditSite) -> bool:
    """Whether the code changes the value at a site. A move there would send the change to a copy."""
    node, parent = site.node, site.parent
    if bindings.is_target(node):
        return True
    if isinstance(parent, ast.Attribute | ast.Subscript) and parent.value is node:
        name = nodes.last_name(parent)
        return name.endswith("_") or name in ("append", "backward") or is_written_in_place(site.at(parent))
    call = site.at(parent).enclosing(ast.Call)
    if call and call.callee.startswith("torch.distributed."):
        return True
    if isinstance(parent, ast.Call) and parent.args[:1] == [node] and site.at(parent).callee:
        return nodes.called_name(parent).endswith("_")  # as in `nn.init.zeros_(x)`
    return isinstance(parent, ast.keyword) and parent.arg == "out"


def is_called(site: EditSite) -> bool:
    """True of `f` in `f(x)`."""
    return isinstance(site.parent, ast.Call) and site.parent.func is site.node


def kind_of(bug: LocatedBug, site: EditSite) -> Movable:
    """What the expression at a site holds: as the run showed, or else as the source suggests."""
    name = nodes.dotted(site.node)
    shown = next((variable.kind for variable in bug.variables(site) if variable.name == name), None)
    if shown is VariableKind.TENSOR:
        return Movable.TENSOR
    if shown is VariableKind.MODULE or name == "self" or is_called(site):
        return Movable.MODULE
    value, index = bindings.resolved(site).node, _index_to_operand(bug, site)
    is_keywords = isinstance(site.parent, ast.keyword) and site.parent.arg is None  # `**x`
    if isinstance(value, ast.Dict | ast.DictComp) or index.startswith('["') or is_keywords:
        return Movable.DICT
    if (
        isinstance(value, ast.List | ast.ListComp | ast.Tuple)
        or index
        or isinstance(site.parent, ast.Starred)
    ):
        return Movable.LIST
    return Movable.OTHER_HOLDER if shown is VariableKind.CONTAINER else Movable.TENSOR


def _index_to_operand(bug: LocatedBug, site: EditSite) -> str:
    """`["x"]` for the site `batch`, if the failing operator was given `batch["x"]`."""
    container = site.text.replace("'", '"')
    for argument in bug.finding.arguments:
        if argument.known_as and argument.known_as.startswith(f"{container}["):
            return argument.known_as.removeprefix(container)
    return ""


def moved_text(bug: LocatedBug, site: EditSite, move: str, *, mixed: bool = False) -> str | None:
    """The site's expression with `move`, such as `.cpu()`, applied to the tensors that it is or holds.

    A `mixed` container also holds other things.
    """
    text, member = site.editor.operand(site.node), f"value{move}"
    if mixed:
        is_tensor, _ = site.editor.spell("torch.is_tensor")
        member += f" if {is_tensor}(value) else value"
    match kind_of(bug, site):
        case Movable.DICT:
            return f"{{key: {member} for key, value in {text}.items()}}"
        case Movable.LIST:
            return f"[{member} for value in {text}]"
        case Movable.OTHER_HOLDER:
            return None
    return text + move


def apply_move(bug: LocatedBug, site: EditSite, move: str) -> list[Splice]:
    """Apply `move` to the value at a site, be it an expression, or a target of a loop or an assignment."""
    editor, text = site.editor, moved_text(bug, site, move)
    if text is None:
        return []
    if bindings.is_target(site.node) and not isinstance(site.parent, ast.AugAssign):
        return rebind(site, f"{site.text} = {text}")
    if is_written_in_place(site) or isinstance(site.node, ast.Starred | ast.Constant):
        return []
    if site.callee in torch_api.PARAMETER or asks_for_gradients(site):
        return []  # the copy would be no leaf, and would not be trained
    if kind_of(bug, site) in (Movable.DICT, Movable.LIST):
        is_indexed = isinstance(site.parent, ast.Subscript) and site.parent.value is site.node
        return [] if is_indexed else editor.replace(site.node, text)
    if torch_api.is_move_to_cpu(site.node):
        return editor.unchain(site.node, move)
    return editor.chain(site.node, move)


def asks_for_gradients(site: EditSite) -> bool:
    """Whether a call within the site has `requires_grad=`, with anything but False."""
    flags = filter(None, (nodes.keyword(call.node, "requires_grad") for call in site.calls()))
    return any(ast.unparse(flag) != "False" for flag in flags)


def rebind(target: EditSite, line: str) -> list[Splice]:
    """Insert a line right after a loop or an assignment has bound `target`."""
    if target.enclosing(ast.comprehension):
        return []
    statement = target.statement
    if isinstance(statement, ast.For | ast.With):
        return target.editor.insert_before(statement.body[0], line)
    return target.editor.insert_after(statement, line)
