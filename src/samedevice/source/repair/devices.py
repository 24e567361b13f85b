"""Ways to name, at a site, the device that the stray belongs on."""

import ast
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from samedevice.source import syntax, vocabulary
from samedevice.source.document import Function
from samedevice.source.repair import bindings
from samedevice.source.repair.scene import Scene, Site
from samedevice.source.repair.workspace import Splice

_MOST = 2
_FIRST_GPU = "cuda:0"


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


def _own_expressions(scene: Scene, site: Site) -> list[str]:
    """Devices that the site's function is given or already uses, and `self.device`."""
    known = [
        each.name for each in scene.variables(site) if each.kind == "device" and scene.is_well_placed(each)
    ]
    known = [name for name in known if "._" not in name]  # a library's own, such as Lightning's `_device`
    given = [each.arg for each in syntax.parameters(site.scope)] if isinstance(site.scope, Function) else []
    used = [syntax.dotted(each) for each in _destinations(site.scope)]
    names = [name for name in (*given, *used) if vocabulary.names_device(name.rpartition(".")[2])]
    found = [
        name for name in (*known, *names) if bindings.is_bound(site, name) and not _is_global(site, name)
    ]
    owner = site.document.class_of(site.node)
    if owner and bindings.is_parameter(site, "self") and scene.finding.code != "missing-device-attribute":
        classes = site.file.classes
        inherited = any(
            base.endswith(("LightningModule", "PreTrainedModel"))
            for base in classes.outside_bases(classes.lineage(owner))
        )
        stored = "device" in classes.stores(owner) and (
            bindings.stores_before(site, "self.device") or not bindings.stores(site.scope, "self.device")
        )
        if inherited or stored or classes.method(owner, "device"):
            found.append("self.device")
    return found


def _is_global(site: Site, name: str) -> bool:
    first = name.partition(".")[0]
    return not bindings.is_parameter(site, first) and not bindings.stores(site.scope, first)


def _destinations(scope: ast.AST) -> Iterator[ast.expr]:
    for call in syntax.own_nodes(scope):
        if isinstance(call, ast.Call):
            found = (
                vocabulary.destination(call)
                if syntax.method(call) == "to"
                else syntax.keyword(call, "device")
            )
            if found:
                yield found


def _shared_names(scene: Scene, site: Site) -> Iterator[str]:
    """The file's own names for the device: `device`, `DEVICE`, `args.device`."""
    document = site.document
    names = [
        each.name for each in scene.finding.variables if each.kind == "device" and scene.is_well_placed(each)
    ]
    cpus = set()
    for statement in syntax.own_nodes(document.tree):
        for target, value in syntax.assigned(statement):
            if vocabulary.is_cpu(value):
                cpus.add(syntax.dotted(target))
            elif vocabulary.is_device(value) or vocabulary.is_device(target):
                names.append(syntax.dotted(target))
    used = (
        syntax.dotted(each)
        for scope in (document.tree, *document.all(ast.FunctionDef))
        for each in _destinations(scope)
    )
    is_setting = ("args.", "opt", "cfg.", "conf", "settings.", "params.", "hparams.")
    used = (
        name for name in (*used, *document.imports) if "." not in name or name.lower().startswith(is_setting)
    )
    names += [name for name in used if vocabulary.names_device(name.rpartition(".")[2]) and name not in cpus]
    for name in dict.fromkeys(filter(None, names)):
        visible = site.scope is document.tree or _is_global(site, name)
        if (
            visible
            and bindings.is_bound(site, name)
            and not document.imports.get(name, "").startswith("torch")
        ):
            yield name


def _tensors(scene: Scene, site: Site) -> list[str]:
    """Tensors that are probably on the wanted device, those that the site itself mentions first."""
    known = [
        each.name for each in scene.variables(site) if each.kind == "tensor" and scene.is_well_placed(each)
    ]
    met = [each for each in scene.operands(stray=False) if each.scope is site.scope]
    partners = [syntax.dotted(node) for each in met for node in ast.walk(each.node)]
    found = [name for name in (*_measured(site.node), *partners) if name in known]
    if not scene.variables(site):  # its function had returned, so only the source can tell
        found += (
            _measured(site.node)
            if isinstance(site.scope, Function) and site.callee != "torch.from_numpy"
            else []
        )
        found += [
            name for name in _measured(site.scope) if bindings.is_parameter(site, name.partition(".")[0])
        ]
    given = sorted(known, key=lambda name: not bindings.is_parameter(site, name))
    return [name for name in (*found, *given) if name != "self" and _holds_same_value(scene, site, name)]


def _holds_same_value(scene: Scene, site: Site, name: str) -> bool:
    """Whether the name is bound at the site, and is not moved between there and the failure."""
    if not bindings.is_bound(site, name) or (_is_global(site, name) and site.scope is not site.document.tree):
        return False
    earlier = bindings.stores_before(site, name)
    later = [
        bindings.value_of(site, each) for each in bindings.stores(site.scope, name) if each not in earlier
    ]
    return not any(map(vocabulary.is_move, later))


def _measured(node: ast.AST) -> list[str]:
    """The names within a node that it uses as tensors, as `x` in `x.shape`."""
    attributes = vocabulary.TENSOR_ATTRIBUTES | {"size", "dtype", "device", "detach", "new_zeros"}
    owners = (
        each.value for each in ast.walk(node) if isinstance(each, ast.Attribute) and each.attr in attributes
    )
    return [name for name in map(syntax.dotted, owners) if name and name not in ("torch", "np", "math", "F")]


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


def _modules(scene: Scene, site: Site) -> Iterator[str]:
    for each in scene.variables(site):
        if each.kind == "module" and scene.is_well_placed(each) and bindings.is_bound(site, each.name):
            yield f"next({each.name}.parameters()).device"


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
