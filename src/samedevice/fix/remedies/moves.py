"""Adding a move that is missing."""

import ast
from collections.abc import Iterator

from samedevice.fix import bindings, provenance
from samedevice.fix.edit_sites import EditSite, calls_in
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.remedies.placing import (
    Movable,
    apply_move,
    chain_move,
    interleaved,
    is_called,
    kind_of,
    moved_text,
    on_each_device,
    rebind,
)
from samedevice.fix.workspace import Change, Splice
from samedevice.model.codes import Code
from samedevice.model.devices import Device
from samedevice.model.findings import RemarkKind, VariableKind
from samedevice.syntax import nodes, torch_api

_LONGEST_QUOTE = 30
# A value that is directly inside one of these is being stored or passed on.
_TAKING_A_VALUE = (
    ast.Assign,
    ast.AnnAssign,
    ast.For,
    ast.keyword,
    ast.Starred,
    ast.Dict,
    ast.Tuple,
    ast.List,
)
_MODULE_CONTAINERS = ("torch.nn.Sequential", "torch.nn.ModuleList", "torch.nn.ModuleDict")
_MAY_GIVE_MODULES = ("torch.nn.", "torch.jit.", "torch.hub.", "torch.load")
_CODES_ABOUT_MODULES = (Code.MODEL_NOT_MOVED, Code.CREATED_AFTER_MOVE, Code.STALE_COPY)


def keep_result(bug: LocatedBug) -> Iterator[Change]:
    """Assign the result of a move that stands alone as a statement."""
    dropped = bug.history(RemarkKind.DROPPED_MOVE)
    if bug.code is Code.DISCARDED_MOVE:
        dropped += bug.causes
    for move in calls_in(dropped):
        method, statement = nodes.method(move.node), move.statement
        if method not in ("to", "cuda", "cpu") or not isinstance(statement, ast.Expr):
            continue
        moved = move.at(nodes.receiver(move.node))
        if not isinstance(moved.node, ast.Name | ast.Attribute | ast.Subscript):
            continue
        loop = move.document.parents[statement]
        if isinstance(loop, ast.For) and len(loop.body) == 1:
            # Rebinding the loop's variable may be as idle as the move was.
            splices = _rebuild_container(move, loop)
            yield Change("put the moved copies back in their container", splices)
            target = moved.text
        else:
            target = _target_for(statement.value, moved)
        splices = move.editor.surround(statement, f"{target} = ", "")
        yield Change(f"keep the result: a tensor's `.{method}()` returns a copy", splices)


def _target_for(result: ast.expr, moved: EditSite) -> str:
    """`x` for `x.to(d)`, `x, y` for `x.to(d), y.to(d)`, and `items` for `[x.to(d) for x in items]`."""
    if isinstance(result, ast.Tuple) and all(map(torch_api.is_move, result.elts)):
        return ", ".join(moved.at(nodes.receiver(move)).text for move in result.elts)
    if isinstance(result, ast.ListComp):
        return moved.at(result.generators[0].iter).text
    return moved.text


def _rebuild_container(move: EditSite, loop: ast.For) -> list[Splice]:
    """Turn a loop that only moves a container's members into a comprehension that replaces the container."""
    target, items = move.at(loop.target).text, move.at(loop.iter).text
    if nodes.method(loop.iter) in ("items", "values"):
        holder = move.at(nodes.receiver(loop.iter)).text
        pair = target if nodes.method(loop.iter) == "items" else f"key, {target}"
        key = pair.strip("(").partition(",")[0]
        return move.editor.replace(loop, f"{holder} = {{{key}: {move.text} for {pair} in {holder}.items()}}")
    if isinstance(loop.iter, ast.Name | ast.Attribute | ast.Tuple | ast.List):
        return move.editor.replace(loop, f"{items} = [{move.text} for {target} in {items}]")
    return []


def move_batch(bug: LocatedBug) -> Iterator[Change]:
    """Move what a loop takes from its loader: all that it leaves on the CPU, or else only the stray."""
    for stray in provenance.carriers(bug):
        if bindings.is_target(stray.node) and isinstance(stray.statement, ast.For | ast.Assign):
            batch = _left_on_cpu_with(bug, stray)
            ways = [
                _rebind_moved(bug, stray, batch),
                _rebind_moved(bug, stray, batch, mixed=True),
                _rebind_moved(bug, stray, [stray]),
            ]
            yield from interleaved(ways)


def _left_on_cpu_with(bug: LocatedBug, stray: EditSite) -> list[EditSite]:
    """The stray's target, and the targets beside it that hold CPU tensors and are never moved."""
    tensors = bug.variables(stray, VariableKind.TENSOR)
    on_cpu = {tensor.name for tensor in tensors if Device.of(tensor.device).is_cpu}
    moves = [call.node for call in stray.calls_in_scope() if torch_api.is_move(call.node)]
    left = on_cpu - {"_", *(nodes.dotted(nodes.receiver(move)) for move in moves)}
    targets = stray.parent.elts if isinstance(stray.parent, ast.Tuple) else [stray.node]
    return [stray.at(target) for target in targets if target is stray.node or nodes.dotted(target) in left]


def _rebind_moved(
    bug: LocatedBug, stray: EditSite, targets: list[EditSite], *, mixed: bool = False
) -> Iterator[Change]:
    """Add `x, y = x.to(device), y.to(device)` below where the stray is bound."""

    def edit(site: EditSite, device: str) -> list[Splice]:
        values = [moved_text(bug, target, f".to({device})", mixed=mixed) or "" for target in targets]
        line = f"{', '.join(target.text for target in targets)} = {', '.join(values)}"
        return rebind(site, line) if all(values) else []

    return on_each_device(bug, [stray], "move the batch to {}", edit)


def move_on_entry(bug: LocatedBug) -> Iterator[Change]:
    """Move the stray where it enters the code that failed: at an assignment or a call, outermost first."""

    def edit(site: EditSite, device: str) -> list[Splice]:
        return apply_move(bug, site, f".to({device})")

    # Moving an operand of the user's own failing operation is the last resort, and is left to `move_at_use`.
    operands = [] if bug.failed_in_library else bug.operands(stray=True)
    entries = [site for site in provenance.carriers(bug) if _is_entry(site) and site not in operands]
    ways = [on_each_device(bug, [site], f"move {_brief(site)} to {{}}", edit) for site in reversed(entries)]
    yield from interleaved(ways)


def _is_entry(site: EditSite) -> bool:
    if isinstance(site.parent, ast.Call):
        return not is_called(site)
    return isinstance(site.parent, _TAKING_A_VALUE) and not torch_api.is_move(site.node)


def _brief(site: EditSite) -> str:
    return f"`{site.text}`" if len(site.text) <= _LONGEST_QUOTE and "\n" not in site.text else "the value"


def move_module(bug: LocatedBug) -> Iterator[Change]:
    """Move a module where it is built or copied."""
    holders = [site for site in provenance.carriers(bug) if kind_of(bug, site) is Movable.MODULE]
    if not holders and bug.code not in _CODES_ABOUT_MODULES:
        return
    sites = [*bug.history(RemarkKind.COPIED), *bug.causes, *reversed(bug.origins)]
    sites += [*filter(None, map(bindings.definition, holders)), *bug.history(RemarkKind.MADE)]
    calls = [site for site in dict.fromkeys(map(_whole_module, sites)) if _may_give_unmoved_module(site)]
    if not bug.failed_in_library:  # then an operand that is not called is the operator's own tensor
        calls = [call for call in calls if is_called(call) or call not in bug.operands(stray=True)]
    if bug.code is Code.MODEL_NOT_MOVED:
        # The model as a whole comes first: it is built outside any module, and is given a name.
        calls.sort(key=lambda call: (call.module_class is not None, not isinstance(call.parent, ast.Assign)))
    for call in calls:
        yield from on_each_device(bug, [call], "move the module to {}", chain_move)


def _whole_module(site: EditSite) -> EditSite:
    """`nn.Sequential(layer)` for a layer that is built in place, or else the site itself."""
    containers = [outer for outer in site.outwards() if outer.callee in _MODULE_CONTAINERS]
    return containers[-1] if containers else site


def _may_give_unmoved_module(site: EditSite) -> bool:
    if not isinstance(site.node, ast.Call) or isinstance(site.parent, ast.Expr):
        return False
    own_class = site.classes.named(site.node.func)
    if own_class and not site.classes.outside_bases(own_class):
        return False
    if site.callee.startswith("torch.") and not site.callee.startswith(_MAY_GIVE_MODULES):
        return False
    return site.callee not in torch_api.PARAMETER and not torch_api.is_move(bindings.following_call(site))
