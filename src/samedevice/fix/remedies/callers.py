"""Repairs where a device is chosen: at a call of a helper, or in an attribute such as `self.device`."""

import ast
import functools
import re
from collections.abc import Iterator

from samedevice.fix.edit_sites import EditSite
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.remedies.placing import chain_move, on_each_device, redirect, set_device
from samedevice.fix.workspace import Change, Splice
from samedevice.model.findings import RemarkKind
from samedevice.syntax import nodes, torch_api


def pass_device(bug: LocatedBug) -> Iterator[Change]:
    """Give a helper the device that its call leaves out, or for which it names the CPU."""
    calls = [cause for cause in bug.causes if isinstance(cause.node, ast.Call)]
    for remark in bug.finding.remarks:
        if (
            remark.kind is RemarkKind.DEFAULT_DEVICE
            and (place := remark.place)
            and place.span
            and place.source
        ):
            name = re.split(r"\W", place.source[place.span.column :], maxsplit=1)[0]
            yield from on_each_device(bug, calls, f"pass {{}} as `{name}`", functools.partial(_pass_as, name))
    for call in calls if bug.history(RemarkKind.DEVICE_USED) else []:
        cpus = [call.at(given) for given in nodes.arguments(call.node) if torch_api.is_cpu(given)]
        yield from on_each_device(bug, cpus, "pass {} in place of the CPU", _replace)


def _pass_as(name: str, call: EditSite, device: str) -> list[Splice]:
    return call.editor.set_keyword(call.node, name, device)


def move_helpers_result(bug: LocatedBug) -> Iterator[Change]:
    """Move what a helper returns, as its other callers do."""
    if bug.history(RemarkKind.MOVED_ELSEWHERE):
        yield from on_each_device(bug, bug.causes, "move the result to {}", chain_move)


def ask_data_for_device(bug: LocatedBug) -> Iterator[Change]:
    """Replace the name of a device, in a helper that is given a tensor, with that tensor's."""
    literals = [cause for cause in bug.causes if isinstance(cause.node, ast.Constant)]
    yield from on_each_device(bug, literals, "use {} in place of the fixed device", _replace)


def _replace(site: EditSite, device: str) -> list[Splice]:
    return site.editor.replace(site.node, device)


def move_with_siblings(bug: LocatedBug) -> Iterator[Change]:
    """In an object's own `to`, do for the stray's attribute what is done for another."""
    names = {
        argument.known_as.rpartition(".")[2]
        for argument in bug.finding.arguments
        if argument.stray and argument.known_as
    }
    for move in bug.history(RemarkKind.SIBLING_MOVED):
        sibling = nodes.own_attribute(nodes.receiver(move.node)) if torch_api.is_move(move.node) else ""
        for name in filter(str.isidentifier, names if sibling else ()):
            moved, description = move.text.replace(f"self.{sibling}", f"self.{name}", 1), f"move `{name}` too"
            if isinstance(move.parent, ast.keyword):
                yield Change(description, move.editor.set_keyword(move.at(move.parent).parent, name, moved))
            elif isinstance(move.parent, ast.Assign):
                yield Change(description, move.editor.insert_after(move.parent, f"self.{name} = {moved}"))


def start_on_default_device(bug: LocatedBug) -> Iterator[Change]:
    """For an object that was built under a default device, and takes its own to be the CPU."""
    for statement in [] if bug.history(RemarkKind.MODULE_MOVED) else bug.causes:
        for _, value in nodes.assigned(statement.node):
            if torch_api.is_cpu(value):
                empty, imports = statement.editor.spell("torch.empty")
                splices = statement.editor.replace(value, f"{empty}(0).device")
                yield Change(
                    "begin on the default device, where the object's tensors are made", imports + splices
                )


def use_device_of_data(bug: LocatedBug) -> Iterator[Change]:
    """Where the stale attribute is read, use the device of a tensor that is at hand."""
    for use in bug.history(RemarkKind.DEVICE_USED):
        edit = set_device if nodes.keyword(use.node, "device") else redirect
        yield from on_each_device(bug, [use], "use {}, which follows every move", edit)
