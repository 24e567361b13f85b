"""Moving a value at the line that failed."""

import ast
from collections.abc import Iterator

from samedevice.fix import bindings, provenance
from samedevice.fix.remedies.loading import without_placement
from samedevice.fix.remedies.placing import (
    apply_move,
    chain_move,
    is_written_in_place,
    kind_of,
    on_each_device,
)
from samedevice.fix.scene import Scene, Site
from samedevice.fix.workspace import Change, Splice
from samedevice.model.codes import Code
from samedevice.syntax import nodes

_LAST_RESORT = "as a last resort, move the value to {} where it is used"
_TO_CPU = "copy the tensor to the CPU, where this call needs it"


def move_at_use(scene: Scene) -> Iterator[Change]:
    def edit(site: Site, device: str) -> list[Splice]:
        if not is_written_in_place(site):
            return apply_move(scene, site, f".to({device})")
        # The name must hold the copy, or the write is lost. An argument's caller would still miss it.
        name = nodes.dotted(site.node)
        if name and (nodes.own_attribute(site.node) or _is_own_local(site, name)):
            return site.editor.insert_before(site.statement, f"{name} = {name}.to({device})")
        return []

    strays = [each for each in scene.operands(stray=True) if kind_of(scene, each) != "module"]
    for group in [strays, *([each] for each in strays if len(strays) > 1)]:
        yield from on_each_device(scene, group, _LAST_RESORT, edit)
    for site in strays:
        if (
            scene.finding.code == Code.WRONG_GPU
            and kind_of(scene, site) == "list"
            and nodes.dotted(site.node)
        ):
            yield Change("gather the results on the first one's GPU", edit(site, f"{site.text}[0].device"))


def move_module_at_use(scene: Scene) -> Iterator[Change]:
    for site in scene.operands(stray=True):
        if kind_of(scene, site) == "module" and site.text != "self":
            yield from on_each_device(scene, [site], _LAST_RESORT, chain_move)


def _is_own_local(site: Site, name: str) -> bool:
    defined = bindings.definition(site)
    return (
        defined is not None
        and defined.scope is site.scope
        and isinstance(defined.node, ast.Call)
        and "." not in name
    )


def cpu_before_numpy(scene: Scene) -> Iterator[Change]:
    failure = scene.failure
    if failure and nodes.method(failure.node) == "numpy":
        yield Change(_TO_CPU, failure.editor.chain(nodes.receiver(failure.node), ".cpu()"))


def bring_to_cpu(scene: Scene) -> Iterator[Change]:
    """Only for the call's own use: what is computed from the tensor elsewhere stays on the GPU."""
    failure, strays, carriers = scene.failure, scene.operands(stray=True), provenance.carriers(scene)
    if failure is None or nodes.method(failure.node) == "numpy":
        return

    def copied(sites: list[Site]) -> list[Splice]:
        return [
            each
            for site in sites
            if kind_of(scene, site) != "module"
            for each in apply_move(scene, site, ".cpu()")
        ]

    yield Change(
        "copy each tensor to the CPU as it is collected",
        copied([each for each in carriers if nodes.method(each.parent) == "append"]),
    )
    if nodes.method(failure.node).endswith("_") and isinstance(failure.parent, ast.Expr):
        written = nodes.receiver(failure.node)
        splices = failure.editor.surround(failure.node, f"{failure.editor.text(written)}.copy_(", ")")
        yield Change(
            "work on a CPU copy, and write it back", splices + failure.editor.chain(written, ".cpu()")
        )
    given = list(map(failure.at, nodes.arguments(failure.node))) if isinstance(failure.node, ast.Call) else []
    on_gpu = {
        each.name for each in scene.variables(failure) if each.kind == "tensor" and each.device != "cpu"
    }
    yield Change(
        _TO_CPU,
        copied(
            strays + [each for each in given if each.text in on_gpu and failure.callee.startswith("numpy")]
        ),
    )
    passed = [each for each in carriers if isinstance(each.parent, ast.Call | ast.keyword)]
    for site in (*strays, *passed, *given):
        yield Change(_TO_CPU, copied([site]))
        if kind_of(scene, site) == "other":
            yield Change(_TO_CPU, site.editor.replace(site.node, f"[value.cpu() for value in {site.text}]"))


def leave_on_cpu(scene: Scene) -> Iterator[Change]:
    """If nothing else uses the tensor, it need never go to the GPU."""
    for stray in scene.operands(stray=True):
        defined = bindings.definition(stray) or stray
        mentions = [each for each in ast.walk(stray.scope) if nodes.dotted(each) == stray.text]
        if isinstance(defined.node, ast.Call) and defined.scope is stray.scope and len(mentions) <= 2:
            yield Change("leave the tensor on the CPU, where this call needs it", without_placement(defined))
