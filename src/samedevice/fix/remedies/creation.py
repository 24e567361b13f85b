"""Making a tensor or a generator on the right device in the first place."""

import ast
from collections.abc import Iterator

from samedevice.fix import bindings
from samedevice.fix.remedies.placing import chain_move, is_data_code, on_each_device, set_device
from samedevice.fix.scene import Scene, Site
from samedevice.fix.workspace import Change, Splice
from samedevice.model.findings import RemarkKind
from samedevice.syntax import nodes, torch_api

_SHUFFLING = ("DataLoader", "random_split", "RandomSampler", "WeightedRandomSampler", "SubsetRandomSampler")


def _takes_device(site: Site) -> bool:
    is_like = site.callee.startswith("torch.") and site.callee.endswith("_like")
    return site.callee in torch_api.FACTORIES or is_like


def _makes_tensor(site: Site) -> bool:
    return _takes_device(site) or site.callee in (
        *torch_api.LEGACY_DTYPES,
        "torch.from_numpy",
        "torch.normal",
    )


def _root_groups(scene: Scene) -> list[list[Site]]:
    """The calls that the strays were made from: those beside the cause, all of them, and the cause alone."""
    roots = scene.history(RemarkKind.MADE)
    strays = [
        each.at(node)
        for each in scene.operands(stray=True)
        for node in getattr(each.node, "elts", [each.node])
    ]
    roots += filter(None, map(bindings.definition, strays))
    roots += [
        each.at(node)
        for each in roots
        if isinstance(each.parent, ast.Tuple) and isinstance(each.statement, ast.Return)
        for node in each.parent.elts
    ]
    roots = [each for each in dict.fromkeys(roots) if _makes_tensor(each)]
    causes = [call for each in scene.causes for call in each.calls() if _makes_tensor(call)]
    beside_cause = [each for each in roots if causes and each.scope is causes[0].scope]
    # What a data set makes belongs on the CPU, where workers and pinning can reach it.
    groups = [] if scene.history(RemarkKind.BATCHED) else [beside_cause, roots, causes]
    return [group for group in groups if group and not any(map(is_data_code, group))]


def _with_device(site: Site, device: str) -> list[Splice]:
    if not _takes_device(site) or nodes.keyword(site.node, "generator"):
        return _then_moved(site, device)
    splices = set_device(site, device)
    following = bindings.following_call(site)
    if following and torch_api.is_move(following) and len(nodes.arguments(following)) <= 1:
        splices += site.editor.unchain(following)
    return splices


def _then_moved(site: Site, device: str) -> list[Splice]:
    if nodes.keyword(site.node, "requires_grad"):
        return []  # the copy would be no leaf, and would get no gradient
    return chain_move(site, device)


def create_on_device(scene: Scene) -> Iterator[Change]:
    for group in _root_groups(scene):
        yield from on_each_device(scene, group, "make the tensor on {}", _with_device)


def move_after_creation(scene: Scene) -> Iterator[Change]:
    """Unlike `device=`, this keeps the random numbers that the CPU gives."""
    for group in _root_groups(scene)[:1]:
        yield from on_each_device(scene, group, "move the new tensor to {}", _then_moved)


def place_generator(scene: Scene) -> Iterator[Change]:
    failure = scene.failure
    given = (
        nodes.keyword(failure.node, "generator") if failure and isinstance(failure.node, ast.Call) else None
    )
    sources = [*scene.causes, *scene.history(RemarkKind.MADE)]
    if failure and given and (defined := bindings.definition(failure.at(given))):
        sources.append(defined)
    generators = [call for each in sources for call in each.calls() if call.callee == "torch.Generator"][:1]
    if failure and given and _takes_device(failure) and not nodes.keyword(failure.node, "device"):
        device = f"{failure.editor.operand(given)}.device"
        splices = failure.editor.set_keyword(failure.node, "device", device)
        yield Change("draw the numbers on the generator's device", splices, needs_follow_up=True)
    for site in generators:
        if not site.node.args and scene.wanted != "cpu":
            yield from on_each_device(scene, [site], "make the generator on {}", set_device)
        elif nodes.arguments(site.node):
            yield Change(
                "make the generator on the CPU",
                site.editor.replace(site.node, f"{site.editor.text(site.node.func)}()"),
            )
    if failure and given and _takes_device(failure) and (target := nodes.keyword(failure.node, "device")):
        editor = failure.editor
        splices = editor.replace(target, f"{editor.operand(given)}.device") + editor.chain(
            failure.node, f".to({editor.text(target)})"
        )
        yield Change("draw the numbers on the generator's device, then move them", splices)
    for file in scene.files:
        shufflers = [each for each in file.calls() if _shuffles_without_generator(each)]
        yield from on_each_device(scene, shufflers, "shuffle with a generator on {}", _with_generator)


def _shuffles_without_generator(site: Site) -> bool:
    name = site.callee.rpartition(".")[2]
    if name not in _SHUFFLING or nodes.keyword(site.node, "generator"):
        return False
    return name != "DataLoader" or bool(nodes.keyword(site.node, "shuffle") or site.node.args[2:])


def _with_generator(site: Site, device: str) -> list[Splice]:
    generator, imports = site.editor.spell("torch.Generator")
    return imports + site.editor.set_keyword(site.node, "generator", f"{generator}(device={device})")
