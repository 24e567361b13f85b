"""Handing a model on the CPU to a library that works there, as many exporters and compilers do.

This takes work off the GPU, and a library that trains the model would train only a copy. So it is offered
only where something shows that the library is given a finished model to run on an example.
"""

import ast
from collections.abc import Iterator

from samedevice.fix.edit_sites import EditSite
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.workspace import Change
from samedevice.model import ownership
from samedevice.model.findings import RemarkKind, VariableKind
from samedevice.syntax import nodes

# The parts of PyTorch that run a model in order to record it as a graph.
_TRACERS = ("torch/onnx/", "torch/export/", "torch/fx/", "torch/jit/_trace.py")


def export_from_cpu(bug: LocatedBug) -> Iterator[Change]:
    """Move the model when the caller can move nothing else.

    That is so if the library made the stray itself, or if it refuses the model's own tensors.
    """
    made_by_library = bug.failure in bug.history(RemarkKind.MADE, RemarkKind.MOVED)
    if made_by_library or bug.wanted.is_cpu:
        yield from _model_to_cpu(bug)


def export_beside_example(bug: LocatedBug) -> Iterator[Change]:
    """Move the model to an example that the caller gave on the CPU. Moving the example is tried first."""
    yield from _model_to_cpu(bug)


def _model_to_cpu(bug: LocatedBug) -> Iterator[Change]:
    call = bug.failure
    if not (call and call.callee and bug.failed_in_library) or bug.history(RemarkKind.BATCHED):
        return
    modules = {variable.name for variable in bug.variables(call, VariableKind.MODULE)}
    for model in map(call.at, nodes.arguments(call.node)):
        if nodes.dotted(model.node) not in modules:
            continue
        is_only_run = _is_being_traced(bug) or _last_mode(model) == "eval"
        if _is_last_use(model) and (is_only_run or _follows_training(model)):
            yield Change("export the model from the CPU", model.editor.chain(model.node, ".cpu()"))
        elif is_only_run:
            deepcopy, imports = model.editor.spell("copy.deepcopy")
            splices = imports + model.editor.surround(model.node, f"{deepcopy}(", ").cpu()")
            yield Change("export the model from the CPU", splices)


def _is_being_traced(bug: LocatedBug) -> bool:
    files = (ownership.installed_name(place.file) or "" for place in bug.finding.stack)
    return any(file.startswith(_TRACERS) for file in files)


def _last_mode(model: EditSite) -> str | None:
    """`train` or `eval`: the last of those methods that the model's scope calls on it above this site."""
    switches = [
        call.node
        for call in _calls_above(model)
        if nodes.method(call.node) in ("train", "eval") and _mentions(call.statement, model)
    ]
    return nodes.method(max(switches, key=lambda call: call.lineno)) if switches else None


def _follows_training(model: EditSite) -> bool:
    return any(nodes.method(call.node) == "backward" for call in _calls_above(model))


def _calls_above(site: EditSite) -> list[EditSite]:
    return [call for call in site.calls_in_scope() if call.node.lineno < site.node.lineno]


def _mentions(node: ast.AST, model: EditSite) -> bool:
    return nodes.dotted(model.node) in nodes.names_in(node)


def _is_last_use(model: EditSite) -> bool:
    """Whether the program is done with the model after this site, so that it can stay on the CPU."""
    if not model.is_top_level or model.enclosing((ast.For, ast.While)):
        return False
    later_names = (name for name in model.document.all(ast.Name) if name.lineno > model.node.lineno)
    return not any(_mentions(name, model) for name in later_names)
