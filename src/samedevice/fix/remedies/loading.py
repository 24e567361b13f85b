"""Repairs to how checkpoints and data are loaded."""

import ast
from collections.abc import Iterator

from samedevice.fix.remedies.placing import is_data_code, on_each_device
from samedevice.fix.scene import Scene, Site
from samedevice.fix.workspace import Change, Splice
from samedevice.model.codes import Code
from samedevice.model.findings import RemarkKind
from samedevice.syntax import nodes, torch_api


def map_location(scene: Scene) -> Iterator[Change]:
    places = (*scene.history(RemarkKind.LOADED), *scene.causes, *scene.frames.values())
    loads = [
        call
        for each in places
        if isinstance(each.node, ast.expr)
        for call in each.calls()
        if call.callee in ("torch.load", "torch.jit.load")
    ]
    for load in dict.fromkeys(loads):
        yield from on_each_device(scene, [load], "load the checkpoint onto {}", _load_onto)


def _load_onto(load: Site, device: str) -> list[Splice]:
    if len(load.node.args) > 1:
        return load.editor.replace(load.node.args[1], device)
    return load.editor.set_keyword(load.node, "map_location", device)


def without_placement(call: Site) -> list[Splice]:
    """Take from a call whatever sends its result to a GPU."""
    node = call.node
    if torch_api.is_move(node):
        dtypes = [each for each in nodes.arguments(node) if torch_api.is_dtype(call.document, each)]
        return call.editor.unchain(node, f".to({call.editor.text(dtypes[0])})" if dtypes else "")
    if call.callee in torch_api.FACTORIES and torch_api.is_device(nodes.keyword(node, "device")):
        return call.editor.remove_keyword(node, "device")
    return []


def keep_dataset_on_cpu(scene: Scene) -> Iterator[Change]:
    """Workers and pinning both need CPU tensors. The loop then moves each batch."""
    if scene.finding.code != Code.CUDA_IN_FORK and "pin" not in scene.error_text:
        return
    sites = [*scene.causes, *scene.history(RemarkKind.MADE, RemarkKind.MOVED), *filter(None, [scene.failure])]
    for site in (each for each in sites if isinstance(each.node, ast.expr)):
        for extent in (site.at(site.scope if is_data_code(site) else site.statement), site):
            splices = [each for call in extent.calls() for each in without_placement(call)]
            yield Change("keep the data set on the CPU, and move its batches", splices, needs_follow_up=True)


def _loaders_with(scene: Scene, option: str) -> Iterator[Site]:
    for file in scene.files:
        yield from (
            call
            for call in file.calls()
            if call.callee.endswith("DataLoader") and nodes.keyword(call.node, option)
        )


def stop_pinning(scene: Scene) -> Iterator[Change]:
    if "pin" in scene.error_text:
        for loader in _loaders_with(scene, "pin_memory"):
            yield Change(
                "do not pin data that is on the GPU already",
                loader.editor.remove_keyword(loader.node, "pin_memory"),
            )
        if scene.failure and nodes.method(scene.failure.node) == "pin_memory":
            yield Change(
                "do not pin a tensor that is on the GPU already",
                scene.failure.editor.unchain(scene.failure.node),
            )


def load_in_main_process(scene: Scene) -> Iterator[Change]:
    for loader in _loaders_with(scene, "num_workers"):
        splices = loader.editor.set_keyword(loader.node, "num_workers", "0")
        yield Change(
            "as a last resort, load in the main process, since a forked worker cannot use the GPU", splices
        )
    for file in scene.files:
        for call in file.calls():
            if nodes.last_name(call.node.func) in ("get_context", "set_start_method") and call.node.args:
                yield Change(
                    "spawn the workers", call.editor.replace(call.node.args[0], call.editor.string("spawn"))
                )
            elif call.callee.endswith(("multiprocessing.Pool", "multiprocessing.Process")) and nodes.method(
                call.node
            ):
                context = f".get_context({call.editor.string('spawn')})"
                yield Change("spawn the workers", call.editor.chain(nodes.receiver(call.node), context))
