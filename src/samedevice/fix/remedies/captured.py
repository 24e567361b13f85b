"""Repairs for a cache or a trace that has kept the device of its first use."""

import ast
import functools
from collections.abc import Iterator

from samedevice.fix import bindings, device_expressions
from samedevice.fix.edit_sites import EditSite, calls_in
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.remedies.placing import chain_move, on_each_device
from samedevice.fix.workspace import Change, Splice
from samedevice.model.codes import Code
from samedevice.model.findings import RemarkKind
from samedevice.syntax import nodes, torch_api


def key_cache_by_device(bug: LocatedBug) -> Iterator[Change]:
    """Add the device to the key of a dict that caches the stray."""
    for root in (*bug.causes, *bug.history(RemarkKind.MADE, RemarkKind.ASSIGNED)):
        names_device = any(nodes.keyword(call.node, "device") for call in root.calls())
        if bug.code is not Code.STALE_COPY and not names_device:
            continue  # it would be made on the CPU for every key
        targets = [target for node in nodes.own_nodes(root.scope) for target, _ in nodes.assigned(node)]
        for entry in targets:
            keys = _places_of_key(root.at(entry)) if isinstance(entry, ast.Subscript) else []
            devices = device_expressions.choices(bug, keys[0]) if keys else []
            for device in devices[:1]:
                splices = [splice for key in keys for splice in _extend_key(key, device.text)]
                yield Change("keep one entry of the cache for each device", [*device.splices, *splices])


def _places_of_key(entry: EditSite) -> list[EditSite]:
    """Where the key of `cache[key] = ...` is written: its one definition, or else each of its uses."""
    cache, key = entry.at(entry.node.value), entry.at(entry.node.slice)
    defined = bindings.definition(key)
    if defined and defined.scope is entry.scope:
        return [defined]
    uses = []
    for node in nodes.own_nodes(entry.scope):
        match node:
            case (
                ast.Subscript(value=holder, slice=used)
                | ast.Compare(left=used, ops=[ast.In() | ast.NotIn()], comparators=[holder])
            ):
                if entry.at(holder).text == cache.text and ast.dump(used) == ast.dump(key.node):
                    uses.append(entry.at(used))
    return uses if len(uses) > 1 else []  # a cache is also read


def _extend_key(key: EditSite, device: str) -> list[Splice]:
    if isinstance(key.node, ast.Tuple) and key.node.elts:
        return key.editor.surround(key.node.elts[-1], "", f", {device}")
    return key.editor.surround(key.node, "(", f", {device})")


def trace_on_device(bug: LocatedBug) -> Iterator[Change]:
    """Move what `torch.jit.trace` is given. It records each device as a constant, which no move changes."""
    if not bug.reading.in_torchscript:
        return
    for call in calls_in(bug.files):
        if call.callee == "torch.jit.trace" and len(call.node.args) > 1:
            for traces_module in (True, False):
                edit = functools.partial(_move_before_tracing, traces_module=traces_module)
                yield from on_each_device(bug, [call], "trace on {}, where the result will run", edit)


def _move_before_tracing(trace: EditSite, device: str, *, traces_module: bool) -> list[Splice]:
    traced, example = trace.node.args[:2]
    examples = example.elts if isinstance(example, ast.Tuple) else [example]
    following = bindings.following_call(trace)
    splices = trace.editor.unchain(following) if following and torch_api.is_move(following) else []
    for argument in [traced, *examples] if traces_module else examples:
        splices += chain_move(trace.at(argument), device)
    return splices
