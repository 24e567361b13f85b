"""The last resort: moving a value at the line that failed, which copies it every time that the line runs."""

import ast
from collections.abc import Iterator

from samedevice.fix import bindings
from samedevice.fix.edit_sites import EditSite
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.remedies.placing import (
    Movable,
    apply_move,
    chain_move,
    is_written_in_place,
    kind_of,
    on_each_device,
)
from samedevice.fix.workspace import Change, Splice
from samedevice.model.codes import Code
from samedevice.pytorch import messages
from samedevice.syntax import nodes

_LAST_RESORT = "as a last resort, move the value to {} where it is used"


def move_at_use(bug: LocatedBug) -> Iterator[Change]:
    """Move the failing line's stray tensors: all together, and then each alone."""

    def edit(site: EditSite, device: str) -> list[Splice]:
        if not (is_written_in_place(site) or _kernel_may_write(bug, site)):
            return apply_move(bug, site, f".to({device})")
        # The name must hold the copy, or the write is lost. An argument's caller would still miss it.
        if nodes.own_attribute(site.node) or _is_made_in_own_scope(site):
            return site.editor.insert_before(site.statement, f"{site.text} = {site.text}.to({device})")
        return []

    strays = [site for site in bug.operands(stray=True) if kind_of(bug, site) is not Movable.MODULE]
    yield from on_each_device(bug, strays, _LAST_RESORT, edit)
    if len(strays) > 1:
        for stray in strays:
            yield from on_each_device(bug, [stray], _LAST_RESORT, edit)
    if bug.code is Code.WRONG_GPU:
        for stray in strays:
            if kind_of(bug, stray) is Movable.LIST and nodes.dotted(stray.node):
                splices = edit(stray, f"{stray.text}[0].device")
                yield Change("gather the results on the first one's GPU", splices)


def _kernel_may_write(bug: LocatedBug, site: EditSite) -> bool:
    """A Triton kernel gives its results by writing to its arguments."""
    error = bug.finding.error
    return bool(error and messages.refuses_kernel_argument(error.message)) and not isinstance(
        site.node, ast.Call
    )


def _is_made_in_own_scope(site: EditSite) -> bool:
    """Whether this is a local variable that holds the result of a call, and so has no other owner."""
    defined = bindings.definition(site) if isinstance(site.node, ast.Name) else None
    return defined is not None and defined.scope is site.scope and isinstance(defined.node, ast.Call)


def move_module_at_use(bug: LocatedBug) -> Iterator[Change]:
    """Move a module where it is called."""
    for site in bug.operands(stray=True):
        if kind_of(bug, site) is Movable.MODULE and site.text != "self":
            yield from on_each_device(bug, [site], _LAST_RESORT, chain_move)
