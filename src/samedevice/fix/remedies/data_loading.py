"""Repairs for worker processes and for pinning, neither of which can use a GPU's tensors."""

import ast
from collections.abc import Iterator

from samedevice.fix.edit_sites import EditSite, calls_in
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.remedies.placing import is_data_code, without_placement
from samedevice.fix.workspace import Change
from samedevice.model.codes import Code
from samedevice.model.findings import RemarkKind
from samedevice.syntax import nodes


def keep_dataset_on_cpu(bug: LocatedBug) -> Iterator[Change]:
    """Take away what sends a data set to the GPU. A further change then moves each batch in the loop."""
    if bug.code is not Code.CUDA_IN_FORK and not bug.reading.about_pinning:
        return
    for site in (*bug.causes, *bug.history(RemarkKind.MADE, RemarkKind.MOVED), bug.failure):
        if site is None or not isinstance(site.node, ast.expr):
            continue
        surroundings = site.at(site.scope if is_data_code(site) else site.statement)
        for extent in (surroundings, site):
            splices = [splice for call in extent.calls() for splice in without_placement(call)]
            yield Change("keep the data set on the CPU, and move its batches", splices, needs_follow_up=True)


def stop_pinning(bug: LocatedBug) -> Iterator[Change]:
    """Remove a loader's `pin_memory=`, or a call of `.pin_memory()`."""
    if not bug.reading.about_pinning:
        return
    for loader in _loaders_with(bug, "pin_memory"):
        splices = loader.editor.remove_keyword(loader.node, "pin_memory")
        yield Change("do not pin data that is on the GPU already", splices)
    if bug.failure and nodes.method(bug.failure.node) == "pin_memory":
        splices = bug.failure.editor.unchain(bug.failure.node)
        yield Change("do not pin a tensor that is on the GPU already", splices)


def load_in_main_process(bug: LocatedBug) -> Iterator[Change]:
    """Set a loader's `num_workers` to 0."""
    description = "as a last resort, load in the main process, since a forked worker cannot use the GPU"
    for loader in _loaders_with(bug, "num_workers"):
        yield Change(description, loader.editor.set_keyword(loader.node, "num_workers", "0"))


def spawn_workers(bug: LocatedBug) -> Iterator[Change]:
    """Have `multiprocessing` spawn its processes. Unlike a forked one, a spawned one can use a GPU."""
    for call in calls_in(bug.files):
        if nodes.called_name(call.node) in ("get_context", "set_start_method") and call.node.args:
            splices = call.editor.replace(call.node.args[0], call.editor.string("spawn"))
            yield Change("spawn the workers", splices)
        elif call.callee.endswith(("multiprocessing.Pool", "multiprocessing.Process")) and nodes.method(
            call.node
        ):
            context = f".get_context({call.editor.string('spawn')})"
            yield Change("spawn the workers", call.editor.chain(nodes.receiver(call.node), context))


def _loaders_with(bug: LocatedBug, option: str) -> list[EditSite]:
    loaders = (call for call in calls_in(bug.files) if call.callee.endswith("DataLoader"))
    return [loader for loader in loaders if nodes.keyword(loader.node, option)]
