"""Following the stray back from the failure: to where it came in, and to the attributes that hold it."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from samedevice.fix import bindings
from samedevice.fix.edit_sites import EditSite
from samedevice.fix.located_bug import LocatedBug
from samedevice.model.findings import RemarkKind
from samedevice.syntax import nodes, torch_api
from samedevice.syntax.document import Function

_MOST_STEPS = 8
_GATHERING = ("torch.cat", "torch.stack", "torch.concat", "torch.hstack", "torch.vstack")


class ModuleAttribute(NamedTuple):
    """`self.name = value`, in a class that may be a module."""

    name: str
    value: EditSite


def holding_attributes(bug: LocatedBug) -> Iterator[ModuleAttribute]:
    """The attributes that hold the stray: those that the run showed, then those that the failure reads."""
    known_as = [argument.known_as or "" for argument in bug.finding.arguments if argument.stray]
    names_on_the_way = {name for text in known_as for name in re.findall(r"\.(\w+)", text)}
    for site in (*bug.history(RemarkKind.ASSIGNED, RemarkKind.STALE_DEVICE), *bug.causes):
        pairs = nodes.assigned(site.statement) if site.module_class else []
        for target, value in pairs:
            name = nodes.own_attribute(target)
            # Of `self.a, self.b = x, y`, only the pair that has to do with the stray.
            if name and (len(pairs) == 1 or name in names_on_the_way or site.node in ast.walk(value)):
                yield ModuleAttribute(name, site.at(value))
    for operand in bug.operands(stray=True):
        stores = operand.classes.stores(operand.module_class) if operand.module_class else {}
        for name in map(nodes.own_attribute, ast.walk(operand.node)):
            yield from (ModuleAttribute(name, operand.at(value)) for value in stores.get(name, []))


def carriers(bug: LocatedBug) -> list[EditSite]:
    """The expressions and binding targets that carried the stray, from the failure outwards."""
    found = bug.operands(stray=True)
    for site in found:  # which grows as it is read
        if len(found) < _MOST_STEPS:
            found += [source for source in _sources(bug, site) if source not in found]
    # Where the source gives no thread to follow, as through a library, the variables may.
    for frame in reversed(bug.frames.values()):
        found += [holder for holder in bug.holders(frame) if holder not in found]
    return found


def _sources(bug: LocatedBug, site: EditSite) -> list[EditSite]:
    """What a carrier got the stray from: one step back."""
    node = site.node
    if bindings.is_target(node) and not isinstance(site.parent, ast.AugAssign):
        return []
    if isinstance(node, ast.Name):
        return _sources_of_name(bug, site)
    if isinstance(node, ast.Subscript | ast.Starred):
        return [site.at(node.value)]
    if isinstance(node, ast.Dict | ast.List | ast.Tuple):
        return [member for member in map(site.at, nodes.members(node)) if bug.holders(member)]
    if site.callee in _GATHERING and node.args:
        return [site.at(node.args[0])]
    if nodes.method(node) in torch_api.SHAPE_KEEPING | torch_api.REDUCING and not site.callee:
        return [site.at(nodes.receiver(node))]
    if isinstance(node, ast.BinOp | ast.Compare | ast.UnaryOp):
        return bug.holders(site)
    return []


def _sources_of_name(bug: LocatedBug, site: EditSite) -> list[EditSite]:
    """What was appended to the name, or else assigned to it, or else passed for it."""
    name = site.node.id
    appended = [
        call.at(call.node.args[0])
        for call in site.calls_in_scope()
        if nodes.method(call.node) == "append"
        and nodes.dotted(nodes.receiver(call.node)) == name
        and call.node.args
    ]
    if appended:
        return appended
    if targets := bindings.stores_before(site, name):
        return [site.at(bindings.value_of(site, targets[-1]) or targets[-1])]
    caller = _caller(bug, site)
    if caller and isinstance(site.scope, Function) and bindings.is_parameter(site, name):
        argument = nodes.passed(site.scope, caller.node).get(name)
        return [caller.at(argument)] if argument else bug.holders(caller)
    return []


def _caller(bug: LocatedBug, site: EditSite) -> EditSite | None:
    """The user's call that led into the site's function, if that was running at the failure."""
    previous = None
    for frame in bug.frames.values():
        if frame.scope is site.scope:
            return previous if previous and isinstance(previous.node, ast.Call) else None
        previous = frame
    return None
