"""Moving a value at the line that failed."""

import ast
from collections.abc import Iterator

from samedevice.source import syntax
from samedevice.source.repair import bindings, trace
from samedevice.source.repair.remedies.loading import without_placement
from samedevice.source.repair.remedies.placing import apply_move, is_written_in_place, kind_of, on_each_device
from samedevice.source.repair.scene import Scene, Site
from samedevice.source.repair.workspace import Change, Splice


def move_at_use(scene: Scene) -> Iterator[Change]:
    def edit(site: Site, device: str) -> list[Splice]:
        if not is_written_in_place(site):
            return apply_move(scene, site, f".to({device})")
        # The name must hold the copy, or the write is lost. An argument's caller would still miss it.
        name = syntax.dotted(site.node)
        if name and (syntax.own_attribute(site.node) or _is_own_local(site, name)):
            return site.editor.insert_before(site.statement, f"{name} = {name}.to({device})")
        return []

    strays = [each for each in scene.operands(stray=True) if kind_of(scene, each) != "module"]
    description = "as a last resort, move the value to {} where it is used"
    for group in [strays, *([each] for each in strays if len(strays) > 1)]:
        yield from on_each_device(scene, group, description, edit)
    # A module that holds a stray it cannot register, such as a library's.
    for site in scene.operands(stray=True):
        if kind_of(scene, site) == "module" and site.text != "self":
            yield from on_each_device(
                scene, [site], description, lambda s, d: s.editor.chain(s.node, f".to({d})")
            )


def _is_own_local(site: Site, name: str) -> bool:
    defined = bindings.definition(site)
    return (
        defined is not None
        and defined.scope is site.scope
        and isinstance(defined.node, ast.Call)
        and "." not in name
    )


def bring_to_cpu(scene: Scene) -> Iterator[Change]:
    failure = scene.failure
    if failure is None:
        return
    description = "copy the tensor to the CPU, where this call needs it"
    if syntax.method(failure.node) == "numpy":
        # Its neighbours in the statement would fail next.
        calls = (
            [each.node for each in failure.at(failure.statement).calls()]
            if not hasattr(failure.statement, "body")
            else []
        )
        on_gpu = {each.name for each in scene.variables(failure) if (each.device or "").startswith("cuda")}
        others = [
            each
            for each in calls
            if syntax.method(each) == "numpy"
            and ".cpu()" not in failure.editor.text(each)
            and on_gpu & set(map(syntax.dotted, ast.walk(each)))
        ]
        splices = [
            s
            for each in (failure.node, *others)
            for s in failure.editor.chain(syntax.receiver(each), ".cpu()")
        ]
        yield Change(description, splices)
        return
    strays = scene.operands(stray=True)
    carriers = trace.carriers(scene)
    collected = [each for each in carriers if syntax.method(each.parent) == "append"]
    if collected and any(kind_of(scene, each) == "list" for each in carriers):
        yield Change(
            "copy each tensor to the CPU as it is collected",
            [s for each in collected for s in apply_move(scene, each, ".cpu()")],
        )
    yield Change(description, [splice for each in strays for splice in apply_move(scene, each, ".cpu()")])
    arguments = syntax.arguments(failure.node) if isinstance(failure.node, ast.Call) and not strays else []
    for site in (*carriers, *map(failure.at, arguments)):
        if kind_of(scene, site) != "module":
            yield Change(description, apply_move(scene, site, ".cpu()"))
        if kind_of(scene, site) == "other":
            yield Change(description, site.editor.replace(site.node, f"[item.cpu() for item in {site.text}]"))


def leave_on_cpu(scene: Scene) -> Iterator[Change]:
    """If nothing else uses the tensor, it need never go to the GPU."""
    for stray in scene.operands(stray=True):
        defined = bindings.definition(stray) or stray
        mentions = [each for each in ast.walk(stray.scope) if syntax.dotted(each) == stray.text]
        if isinstance(defined.node, ast.Call) and defined.scope is stray.scope and len(mentions) <= 2:
            yield Change("leave the tensor on the CPU, where this call needs it", without_placement(defined))
