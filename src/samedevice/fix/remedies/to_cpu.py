"""Repairs for a call that takes only CPU tensors, as NumPy's do."""

import ast
from collections.abc import Iterator

from samedevice.fix import bindings, provenance
from samedevice.fix.edit_sites import EditSite
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.remedies.placing import Movable, apply_move, kind_of, without_placement
from samedevice.fix.workspace import Change, Splice
from samedevice.model.codes import Code
from samedevice.model.devices import Device
from samedevice.model.findings import RemarkKind, VariableKind
from samedevice.syntax import nodes, torch_api

_COPY_TO_CPU = "copy the tensor to the CPU, where this call needs it"


def cpu_before_numpy(bug: LocatedBug) -> Iterator[Change]:
    """`x.numpy()` becomes `x.cpu().numpy()`."""
    if bug.failure and nodes.method(bug.failure.node) == "numpy":
        yield Change(_COPY_TO_CPU, bug.failure.editor.chain(nodes.receiver(bug.failure.node), ".cpu()"))


def leave_on_cpu(bug: LocatedBug) -> Iterator[Change]:
    """Never send the tensor to the GPU, if nothing but this call uses it."""
    for stray in bug.operands(stray=True):
        made = bindings.resolved(stray)
        mentions = [node for node in ast.walk(stray.scope) if nodes.dotted(node) == stray.text]
        is_used_once = len(mentions) <= 2  # its definition, and this use
        if isinstance(made.node, ast.Call) and made.scope is stray.scope and is_used_once:
            yield Change("leave the tensor on the CPU, where this call needs it", without_placement(made))


def bring_to_cpu(bug: LocatedBug) -> Iterator[Change]:
    """Give the call copies on the CPU. What is computed from the tensor elsewhere stays on the GPU."""
    failure = bug.failure
    if failure is None or nodes.method(failure.node) == "numpy":
        return
    strays, carriers = bug.operands(stray=True), provenance.carriers(bug)
    given = list(map(failure.at, nodes.arguments(failure.node))) if isinstance(failure.node, ast.Call) else []

    collected = [site for site in carriers if nodes.method(site.parent) == "append"]
    collected = [call.at(call.node.args[0]) for call in bug.history(RemarkKind.COLLECTED)] or collected
    yield Change("copy each tensor to the CPU as it is collected", _copied(bug, collected))

    if nodes.method(failure.node).endswith("_") and isinstance(failure.parent, ast.Expr):
        written = failure.at(nodes.receiver(failure.node))
        splices = failure.editor.surround(failure.node, f"{written.text}.copy_(", ")")
        splices += failure.editor.chain(written.node, ".cpu()")
        yield Change("work on a CPU copy, and write it back", splices)

    # NumPy stops at the first GPU tensor, but would refuse the others too.
    members = [failure.at(member) for site in given for member in nodes.spread(site.node)]
    also_refused = (
        [site for site in members if _is_on_gpu(bug, site)] if bug.code is Code.NUMPY_CONVERSION else []
    )
    yield Change(_COPY_TO_CPU, _copied(bug, strays + also_refused))

    passed_on = [site for site in carriers if isinstance(site.parent, ast.Call | ast.keyword)]
    for site in (*strays, *passed_on, *given):
        yield Change(_COPY_TO_CPU, _copied(bug, [site]))
        if kind_of(bug, site) is Movable.OTHER_HOLDER:
            as_list = f"[value.cpu() for value in {site.text}]"
            yield Change(_COPY_TO_CPU, site.editor.replace(site.node, as_list))


def _copied(bug: LocatedBug, sites: list[EditSite]) -> list[Splice]:
    movable = [site for site in sites if kind_of(bug, site) is not Movable.MODULE]
    return [splice for site in movable for splice in apply_move(bug, site, ".cpu()")]


def _is_on_gpu(bug: LocatedBug, site: EditSite) -> bool:
    """Whether the site named a GPU's tensor at the failure, or plainly computes one from such a name."""
    node = site.node
    while (
        isinstance(node, ast.Subscript) or nodes.method(node) in torch_api.SHAPE_KEEPING | torch_api.REDUCING
    ):
        node = node.value if isinstance(node, ast.Subscript) else nodes.receiver(node)
    tensors = bug.variables(site, VariableKind.TENSOR)
    return any(tensor.name == nodes.dotted(node) and Device.of(tensor.device).is_gpu for tensor in tensors)
