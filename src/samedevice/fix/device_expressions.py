"""Ways to name, at a site, the device that the stray belongs on."""

import ast
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from samedevice.fix import bindings
from samedevice.fix.scene import Scene, Site
from samedevice.fix.workspace import Splice
from samedevice.model.codes import Code
from samedevice.syntax import nodes, torch_api, vocabulary
from samedevice.syntax.document import Function

_MOST = 2
_FIRST_GPU = "cuda:0"
_BASES_WITH_DEVICE = ("LightningModule", "PreTrainedModel")
_SETTINGS = re.compile(r"args\.|opt|cfg\.|conf|settings\.|h?params\.", re.IGNORECASE)


@dataclass(frozen=True)
class Device:
    text: str
    splices: tuple[Splice, ...] = ()  # what defines it, if the code lacked one


def choices(scene: Scene, site: Site) -> list[Device]:
    """The best few, best first. The code's own expressions come before a new one."""
    wrong = {each.name for each in scene.variables(site) if each.device and not scene.is_well_placed(each)}
    wrong |= {each.name for each in scene.variables(site) if each.stray}
    own, shared = _own_expressions(scene, site), list(_shared_names(scene, site))
    tensors = [f"{name}.device" for name in _tensors(scene, site)]
    measured = [each for each in tensors if each.removesuffix(".device") in _measured(site.node)]
    if site.scope is site.document.tree:
        ordered = [*shared, *own, *tensors, *_modules(scene, site)]
    elif any("cache" in ast.unparse(each) for each in getattr(site.scope, "decorator_list", ())):
        # Its result outlives the call, so only an argument can tell where it belongs.
        return [Device(text) for text in (*own, *tensors)][:_MOST]
    elif site.module_class and getattr(site.scope, "name", "") != "__init__":
        # A module is used on many devices, so a global says least.
        ordered = [*tensors, *own, *_own_weights(site), *shared]
    else:
        ordered = [*measured, *own, *tensors, *shared, *_modules(scene, site)]
    if scene.wanted != _FIRST_GPU:  # which is what a name that did not show at the failure probably means
        seen = {each.name for each in scene.variables(site)} | set(tensors)
        ordered = [*(each for each in ordered if each in seen), *_modules(scene, site), *ordered]
    usable = [text for text in dict.fromkeys(ordered) if not {text, text.removesuffix(".device")} & wrong]
    found = [Device(text) for text in usable[:_MOST]]
    if shared and shared[0] in usable[_MOST:]:
        found.append(Device(shared[0]))
    return found if shared or scene.wanted != _FIRST_GPU else [*found, *_usual_one(site)]


def _known(scene: Scene, site: Site, kind: str) -> list[str]:
    """The site's variables of one kind that were on the wanted device at the failure."""
    placed = filter(scene.is_well_placed, scene.variables(site))
    return [each.name for each in placed if each.kind == kind and bindings.is_bound(site, each.name)]


def _own_expressions(scene: Scene, site: Site) -> list[str]:
    """Devices that the site's function is given or already uses, and `self.device`."""
    known = [name for name in _known(scene, site, "device") if "._" not in name]  # not Lightning's `_device`
    given = [each.arg for each in nodes.parameters(site.scope)] if isinstance(site.scope, Function) else []
    names = [*known, *filter(vocabulary.holds_device, given), *_used_devices(site.scope)]
    found = [name for name in names if bindings.is_bound(site, name) and not _is_global(site, name)]
    if scene.finding.code == Code.MISSING_DEVICE_ATTRIBUTE:
        return [name for name in found if name != "self.device"]
    return [*found, "self.device"] if _has_own_device(site) else found


def _has_own_device(site: Site) -> bool:
    owner, classes = site.document.class_of(site.node), site.file.classes
    if owner is None or not bindings.is_parameter(site, "self"):
        return False
    if bindings.stores(site.scope, "self.device"):
        return bool(bindings.stores_before(site, "self.device"))
    inherited = any(base.endswith(_BASES_WITH_DEVICE) for base in classes.outside_bases(owner))
    return inherited or "device" in classes.stores(owner) or classes.method(owner, "device") is not None


def _is_global(site: Site, name: str) -> bool:
    first = name.partition(".")[0]
    return not bindings.is_parameter(site, first) and not bindings.stores(site.scope, first)


def _used_devices(scope: ast.AST) -> Iterator[str]:
    for call in (each for each in nodes.own_nodes(scope) if isinstance(each, ast.Call)):
        used = torch_api.destination(call) if nodes.method(call) == "to" else nodes.keyword(call, "device")
        if nodes.dotted(used) and torch_api.is_device(used):
            yield nodes.dotted(used)


def _shared_names(scene: Scene, site: Site) -> Iterator[str]:
    """The file's own names for the device: `device`, `DEVICE`, `args.device`."""
    document = site.document
    names = [
        each.name for each in filter(scene.is_well_placed, scene.finding.variables) if each.kind == "device"
    ]
    assigned = [pair for each in nodes.own_nodes(document.tree) for pair in nodes.assigned(each)]
    cpus = {nodes.dotted(target) for target, value in assigned if torch_api.is_cpu(value)}
    guesses = [nodes.dotted(pair[0]) for pair in assigned if any(map(torch_api.is_device, pair))]
    for scope in (document.tree, *document.all(ast.FunctionDef)):
        guesses += [name for name in _used_devices(scope) if "." not in name or _SETTINGS.match(name)]
    guesses += [
        name
        for name, full in document.imports.items()
        if vocabulary.holds_device(name) and "torch" not in full
    ]
    for name in dict.fromkeys([*names, *(each for each in guesses if each and each not in cpus)]):
        if bindings.is_bound(site, name) and (site.scope is document.tree or _is_global(site, name)):
            yield name


def _tensors(scene: Scene, site: Site) -> list[str]:
    """Tensors that are probably on the wanted device, those that the site itself mentions first."""
    known = _known(scene, site, "tensor")
    met = [each for each in scene.operands(stray=False) if each.scope is site.scope]
    partners = [nodes.dotted(node) for each in met for node in ast.walk(each.node)]
    found = [name for name in (*_measured(site.node), *partners) if name in known]
    found += sorted(known, key=lambda name: not bindings.is_parameter(site, name))
    # If its function had returned, only the source can tell.
    if not scene.variables(site) and isinstance(site.scope, Function):
        found += _measured(site.node) if site.callee != "torch.from_numpy" else []
        found += [
            name for name in _measured(site.scope) if bindings.is_parameter(site, name.partition(".")[0])
        ]
    return [name for name in found if name != "self" and _holds_same_value(site, name)]


def _holds_same_value(site: Site, name: str) -> bool:
    """Whether the name is bound at the site, and is not moved between there and the failure."""
    if not bindings.is_bound(site, name) or (_is_global(site, name) and site.scope is not site.document.tree):
        return False
    earlier = bindings.stores_before(site, name)
    later = [
        bindings.value_of(site, each) for each in bindings.stores(site.scope, name) if each not in earlier
    ]
    return not any(map(torch_api.is_move, later))


def _measured(node: ast.AST) -> list[str]:
    """The names within a node that it uses as tensors, as `x` in `x.shape`."""
    attributes = torch_api.TENSOR_ATTRIBUTES | {"size", "dtype", "device", "detach", "new_zeros"}
    owners = (
        each.value for each in ast.walk(node) if isinstance(each, ast.Attribute) and each.attr in attributes
    )
    return list(filter(None, map(nodes.dotted, owners)))


def _own_weights(site: Site) -> Iterator[str]:
    assert site.module_class
    classes = site.file.classes
    stores = classes.stores(site.module_class) if bindings.is_parameter(site, "self") else {}
    for name, values in stores.items():
        if all(map(classes.is_weight, values)):
            yield f"self.{name}.device"
            return
    if any(map(classes.makes_weights, itertools.chain(*stores.values()))):
        yield "next(self.parameters()).device"


def _modules(scene: Scene, site: Site) -> list[str]:
    return [f"next({name}.parameters()).device" for name in _known(scene, site, "module")]


def _usual_one(site: Site) -> list[Device]:
    """`device = ...` where a bare `torch.device(...)` meant to be it, or else below the imports."""
    editor, document = site.editor, site.document
    taken = {each.id for each in document.all(ast.Name)} | set(document.imports)
    name = next((each for each in ("device", "DEVICE", "default_device") if each not in taken), None)
    torch, imports = editor.spell("torch")
    choice = f"{editor.string('cuda')} if {torch}.cuda.is_available() else {editor.string('cpu')}"
    line = f"{name} = {torch}.device({choice})"
    bare = [
        s
        for s in document.tree.body
        if isinstance(s, ast.Expr) and document.callee(s.value) == "torch.device"
    ]
    last_import = editor.last_import()
    if bare and (site.scope is not document.tree or bare[0].lineno < site.node.lineno):
        splices = editor.replace(bare[0], line)
    else:
        splices = editor.insert_after(last_import, "", line) if last_import else []
    return [Device(name, (*imports, *splices))] if name and splices else []
