"""Ways to name, at a site, the device that the stray belongs on."""

import ast
import functools
import itertools
from dataclasses import dataclass

from samedevice.fix import bindings
from samedevice.fix.edit_sites import EditSite
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.workspace import Splice
from samedevice.model.codes import Code
from samedevice.model.devices import CPU, CURRENT_GPU, MPS
from samedevice.model.findings import VariableKind
from samedevice.syntax import nodes, torch_api, vocabulary
from samedevice.syntax.document import Document, Function

_MOST_CHOICES = 2  # every further one costs a run of the program
_BASES_WITH_DEVICE = ("LightningModule", "PreTrainedModel")
_NAMES_FOR_NEW_DEVICE = ("device", "DEVICE", "default_device")


@dataclass(frozen=True)
class DeviceExpression:
    """Source that gives a device: `device`, `x.device`."""

    text: str
    splices: tuple[Splice, ...] = ()  # what defines it, if the code lacked one


def choices(bug: LocatedBug, site: EditSite) -> list[DeviceExpression]:
    """The best few, best first. The code's own expressions come before a new one."""
    local = _local_devices(bug, site)
    of_tensors = [f"{name}.device" for name in _placed_tensors(bug, site)]
    if nodes.is_memoised(site.scope):
        # Its result outlives the call, so only an argument can tell where it belongs.
        return [DeviceExpression(text) for text in (*local, *of_tensors)][:_MOST_CHOICES]

    file_wide = _file_wide_devices(bug, site)
    ordered = _by_preference(bug, site, local, of_tensors, file_wide)
    misplaced = _misplaced_names(bug, site)
    usable = [text for text in ordered if misplaced.isdisjoint({text, text.removesuffix(".device")})]

    found = [DeviceExpression(text) for text in usable[:_MOST_CHOICES]]
    if file_wide and file_wide[0] in usable[_MOST_CHOICES:]:
        found.append(DeviceExpression(file_wide[0]))  # the program's own `device` always gets its turn
    if not file_wide and bug.wanted.is_first_gpu:
        found += _new_device(bug, site)
    return found


def _by_preference(
    bug: LocatedBug, site: EditSite, local: list[str], of_tensors: list[str], file_wide: list[str]
) -> list[str]:
    """Every expression once, in the order that suits the kind of code that the site is in."""
    of_modules = [f"next({name}.parameters()).device" for name in _placed(bug, site, VariableKind.MODULE)]
    if site.is_top_level:
        ordered = [*file_wide, *local, *of_tensors, *of_modules]
    elif site.module_class and site.function_name != "__init__":
        # A module is used on many devices, so a global says least.
        ordered = [*of_tensors, *local, *_of_own_weights(site), *file_wide]
    else:
        used_here = torch_api.used_as_tensors(ast.walk(site.node))
        of_nearest = [text for text in of_tensors if text.removesuffix(".device") in used_here]
        ordered = [*of_nearest, *local, *of_tensors, *file_wide, *of_modules]
    if not bug.wanted.is_first_gpu:
        # A name whose value did not show at the failure probably means the first GPU, and so comes last.
        shown = {variable.name for variable in bug.variables(site)} | set(of_tensors)
        ordered = [*(text for text in ordered if text in shown), *of_modules, *ordered]
    return list(dict.fromkeys(ordered))


def _misplaced_names(bug: LocatedBug, site: EditSite) -> set[str]:
    """The site's variables that held the stray, or were on another device than the wanted one."""
    return {
        variable.name
        for variable in bug.variables(site)
        if variable.stray or (variable.device and not bug.is_well_placed(variable))
    }


def _placed(bug: LocatedBug, site: EditSite, kind: VariableKind) -> list[str]:
    """The site's variables of one kind that were on the wanted device at the failure."""
    placed = filter(bug.is_well_placed, bug.variables(site, kind))
    return [variable.name for variable in placed if bindings.is_bound(site, variable.name)]


def _local_devices(bug: LocatedBug, site: EditSite) -> list[str]:
    """Devices that the site's function is given or already uses, and `self.device`."""
    # Not private attributes, such as Lightning's `self._device`.
    names = [name for name in _placed(bug, site, VariableKind.DEVICE) if "._" not in name]
    if isinstance(site.scope, Function):
        names += filter(
            vocabulary.holds_device, (parameter.arg for parameter in nodes.parameters(site.scope))
        )
    names += _used_devices(site.scope)
    found = [name for name in names if bindings.is_bound(site, name) and not bindings.is_global(site, name)]
    if bug.code is Code.MISSING_DEVICE_ATTRIBUTE:
        return [name for name in found if name != "self.device"]
    return [*found, "self.device"] if _has_own_device(site) else found


def _has_own_device(site: EditSite) -> bool:
    """Whether `self.device` exists when the site runs."""
    owner, classes = site.document.class_of(site.node), site.classes
    if owner is None or not bindings.is_parameter(site, "self"):
        return False
    if bindings.stores(site.scope, "self.device"):
        return bool(bindings.stores_before(site, "self.device"))
    inherited = any(base.endswith(_BASES_WITH_DEVICE) for base in classes.outside_bases(owner))
    return inherited or "device" in classes.stores(owner) or classes.method(owner, "device") is not None


@functools.lru_cache(maxsize=64)
def _used_devices(scope: ast.AST) -> tuple[str, ...]:
    """The names that a scope passes to `.to(...)` or as `device=`."""
    names = []
    for call in nodes.own_nodes(scope):
        if isinstance(call, ast.Call):
            used = (
                torch_api.destination(call) if nodes.method(call) == "to" else nodes.keyword(call, "device")
            )
            if nodes.dotted(used) and torch_api.is_device(used):
                names.append(nodes.dotted(used))
    return tuple(dict.fromkeys(names))


def _file_wide_devices(bug: LocatedBug, site: EditSite) -> list[str]:
    """The file's own names for the device: `device`, `DEVICE`, `args.device`."""
    shown = [
        variable.name
        for variable in bug.finding.variables
        if variable.kind is VariableKind.DEVICE and bug.is_well_placed(variable)
    ]
    return [
        name
        for name in dict.fromkeys([*shown, *_guessed_devices(site.document)])
        if bindings.is_bound(site, name) and (site.is_top_level or bindings.is_global(site, name))
    ]


@functools.lru_cache(maxsize=64)
def _guessed_devices(document: Document) -> tuple[str, ...]:
    """The names that look like a GPU's from the source of a file."""
    assignments = [pair for node in nodes.own_nodes(document.tree) for pair in nodes.assigned(node)]
    guesses = [
        nodes.dotted(target)
        for target, value in assignments
        if torch_api.is_device(target) or torch_api.is_device(value)
    ]
    for scope in (document.tree, *document.all(ast.FunctionDef)):
        for name in _used_devices(scope):
            owner, dot, _ = name.partition(".")
            if not dot or vocabulary.holds_settings(owner):  # `args.device`, but not `x.device`
                guesses.append(name)
    for name, full_name in document.imports.items():
        if vocabulary.holds_device(name) and not full_name.startswith("torch."):
            guesses.append(name)
    cpus = {nodes.dotted(target) for target, value in assignments if torch_api.is_cpu(value)}
    return tuple(name for name in dict.fromkeys(guesses) if name and name not in cpus)


def _placed_tensors(bug: LocatedBug, site: EditSite) -> list[str]:
    """Tensors that are probably on the wanted device, those that the site itself mentions first."""
    known = _placed(bug, site, VariableKind.TENSOR)
    partners = [
        nodes.dotted(node)
        for operand in bug.operands(stray=False)
        if operand.scope is site.scope
        for node in ast.walk(operand.node)
    ]
    used_here = torch_api.used_as_tensors(ast.walk(site.node))
    found = [name for name in (*used_here, *partners) if name in known]
    found += sorted(known, key=lambda name: not bindings.is_parameter(site, name))
    if not bug.variables(site) and not site.is_top_level:
        # Its function had returned, so only the source can tell.
        if site.callee != "torch.from_numpy":  # whose argument has a `.shape` too
            found += used_here
        used = torch_api.used_as_tensors(ast.walk(site.scope))
        found += [name for name in used if bindings.is_parameter(site, name.partition(".")[0])]
    return [name for name in found if name != "self" and _holds_same_value(site, name)]


def _holds_same_value(site: EditSite, name: str) -> bool:
    """Whether the name is the site's own, and is not moved between there and the failure."""
    if not bindings.is_bound(site, name) or (bindings.is_global(site, name) and not site.is_top_level):
        return False
    earlier = bindings.stores_before(site, name)
    later = [target for target in bindings.stores(site.scope, name) if target not in earlier]
    return not any(torch_api.is_move(bindings.value_of(site, target)) for target in later)


def _of_own_weights(site: EditSite) -> list[str]:
    """In a module's method, the device of one of its parameters or buffers."""
    if not (site.module_class and bindings.is_parameter(site, "self")):
        return []
    stores = site.classes.stores(site.module_class)
    for name, values in stores.items():
        if all(map(site.classes.is_weight, values)):
            return [f"self.{name}.device"]
    if any(map(site.classes.makes_weights, itertools.chain(*stores.values()))):
        return ["next(self.parameters()).device"]
    return []


def best_device_name(site: EditSite, cuda: str | None = None) -> tuple[str, list[Splice]]:
    """Source that chooses CUDA, MPS or the CPU, and the import that it needs. `cuda` is source too."""
    editor = site.editor
    torch, imports = editor.spell("torch")
    mps, cpu = editor.string(str(MPS)), editor.string(str(CPU))
    without_cuda = f"{mps} if {torch}.backends.mps.is_available() else {cpu}"
    cuda = cuda or editor.string(str(CURRENT_GPU))
    return f"{cuda} if {torch}.cuda.is_available() else {without_cuda}", imports


def _new_device(bug: LocatedBug, site: EditSite) -> list[DeviceExpression]:
    """`device = ...` where a bare `torch.device(...)` meant to be it, or else below the imports."""
    editor, document = site.editor, site.document
    taken = _names_in_use(document)
    name = next((name for name in _NAMES_FOR_NEW_DEVICE if name not in taken), None)
    if name is None:
        return []
    torch, imports = editor.spell("torch")
    gpu, cpu = editor.string(str(CURRENT_GPU)), editor.string(str(CPU))
    choice = f"{gpu} if {torch}.cuda.is_available() else {cpu}"
    line = f"{name} = {torch}.device({best_device_name(site)[0] if bug.wanted.type == MPS.type else choice})"
    bare = _bare_devices(document)
    if bare and (not site.is_top_level or bare[0].lineno < site.node.lineno):
        splices = editor.replace(bare[0], line)
    else:
        last_import = editor.last_import()
        splices = editor.insert_after(last_import, "", line) if last_import else []
    return [DeviceExpression(name, (*imports, *splices))] if splices else []


@functools.lru_cache(maxsize=64)
def _names_in_use(document: Document) -> frozenset[str]:
    return frozenset(node.id for node in document.all(ast.Name)).union(document.imports)


@functools.lru_cache(maxsize=64)
def _bare_devices(document: Document) -> tuple[ast.stmt, ...]:
    """The top-level statements that make a `torch.device` and drop it."""
    expressions = (statement for statement in document.tree.body if isinstance(statement, ast.Expr))
    return tuple(statement for statement in expressions if document.callee(statement.value) == "torch.device")
