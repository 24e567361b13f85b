"""Making a tensor on the right device in the first place."""

import ast
from collections.abc import Iterator

from samedevice.fix import bindings
from samedevice.fix.edit_sites import EditSite, calls_in
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.remedies.placing import (
    chain_move,
    is_data_code,
    is_plain_move,
    on_each_device,
    set_device,
)
from samedevice.fix.workspace import Change, Splice
from samedevice.model.findings import RemarkKind
from samedevice.syntax import nodes, torch_api

_MAKERS_WITHOUT_DEVICE = (*torch_api.LEGACY_DTYPES, "torch.from_numpy", "torch.normal")


def create_on_device(bug: LocatedBug) -> Iterator[Change]:
    """Give `device=` to the factories that the stray comes from."""
    for factories in _groups_of_factories(bug):
        yield from on_each_device(bug, factories, "make the tensor on {}", _with_device)


def move_after_creation(bug: LocatedBug) -> Iterator[Change]:
    """Follow those factories with `.to(device)`. Unlike `device=`, this keeps the CPU's random numbers."""
    for factories in _groups_of_factories(bug)[:1]:
        yield from on_each_device(bug, factories, "move the new tensor to {}", _then_moved)


def _groups_of_factories(bug: LocatedBug) -> list[list[EditSite]]:
    """The calls that the strays were made from: those beside the cause, all of them, and the cause alone."""
    if bug.history(RemarkKind.BATCHED):
        return []  # what a data set makes belongs on the CPU, where workers and pinning can reach it
    roots = [site for site in _roots(bug) if _makes_tensor(site)]
    at_cause = [call for call in calls_in(bug.causes) if _makes_tensor(call)]
    beside_cause = [root for root in roots if at_cause and root.scope is at_cause[0].scope]
    return [group for group in (beside_cause, roots, at_cause) if group and not any(map(is_data_code, group))]


def _roots(bug: LocatedBug) -> list[EditSite]:
    """Where the strays began, and whatever is returned together with one of them."""
    roots = bug.history(RemarkKind.MADE)
    for operand in bug.operands(stray=True):
        strays = map(operand.at, nodes.spread(operand.node))
        roots += filter(None, map(bindings.definition, strays))
    for root in list(roots):
        if isinstance(root.parent, ast.Tuple) and isinstance(root.statement, ast.Return):
            roots += map(root.at, root.parent.elts)
    return list(dict.fromkeys(roots))


def _makes_tensor(site: EditSite) -> bool:
    return torch_api.takes_device(site.callee) or site.callee in _MAKERS_WITHOUT_DEVICE


def _with_device(factory: EditSite, device: str) -> list[Splice]:
    if not torch_api.takes_device(factory.callee) or nodes.keyword(factory.node, "generator"):
        return _then_moved(factory, device)
    splices = set_device(factory, device)
    following = bindings.following_call(factory)
    if following and is_plain_move(following):
        splices += factory.editor.unchain(following)
    return splices


def _then_moved(factory: EditSite, device: str) -> list[Splice]:
    if nodes.keyword(factory.node, "requires_grad"):
        return []  # the copy would be no leaf, and would get no gradient
    return chain_move(factory, device)
