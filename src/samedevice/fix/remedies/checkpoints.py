"""Repairs to how a checkpoint is loaded."""

import ast
from collections.abc import Iterator

from samedevice.fix.edit_sites import EditSite, calls_in
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.remedies.placing import on_each_device
from samedevice.fix.workspace import Change, Splice
from samedevice.model.findings import RemarkKind
from samedevice.syntax import nodes


def map_location(bug: LocatedBug) -> Iterator[Change]:
    """Tell `torch.load` the device, as it otherwise uses the one that each tensor was saved from."""
    sites = (*bug.history(RemarkKind.LOADED), *bug.causes, *bug.frames.values())
    for call in calls_in(site for site in sites if isinstance(site.node, ast.expr)):
        if call.callee in ("torch.load", "torch.jit.load"):
            yield from on_each_device(bug, [call], "load the checkpoint onto {}", _load_onto)


def _load_onto(load: EditSite, device: str) -> list[Splice]:
    if len(load.node.args) > 1:
        return load.editor.replace(load.node.args[1], device)
    return load.editor.set_keyword(load.node, "map_location", device)


def move_loaded_module(bug: LocatedBug) -> Iterator[Change]:
    """Move a module after `load_state_dict(..., assign=True)`, which gives it the checkpoint's device."""
    scopes = (site.at(site.scope) for site in (*bug.causes, *bug.history(RemarkKind.LOADED)))
    for call in calls_in(scopes):
        if nodes.method(call.node) == "load_state_dict" and nodes.keyword(call.node, "assign"):
            yield from on_each_device(bug, [call], "move the module to {} after loading it", _move_afterwards)


def _move_afterwards(load: EditSite, device: str) -> list[Splice]:
    module = load.at(nodes.receiver(load.node))
    return load.editor.insert_after(load.statement, f"{module.text}.to({device})")
