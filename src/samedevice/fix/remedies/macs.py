"""Repairs for a program that needs CUDA by name, or float64, and so fails on a Mac."""

import ast
import re
from collections.abc import Iterator

from samedevice.fix import device_expressions
from samedevice.fix.edit_sites import EditSite
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.remedies import placing
from samedevice.fix.workspace import Change, Splice
from samedevice.syntax import nodes, torch_api

_CUDA_DEVICE = re.compile(r"cuda(:\d+)?")
_DOUBLES = ("torch.float64", "torch.double")
_FROM_DATA = ("torch.tensor", "torch.as_tensor", "torch.asarray")


def use_any_gpu(bug: LocatedBug) -> Iterator[Change]:
    """Name the device by what the machine has: where the program chooses it, or else where it is used."""
    for site in bug.causes:
        is_name = isinstance(site.node, ast.Constant) and _CUDA_DEVICE.fullmatch(str(site.node.value))
        if nodes.method(site.node) == "cuda":
            yield from placing.on_each_device(bug, [site], "move to {}, not to CUDA", _move_without_cuda)
        elif is_name:
            if _is_given_to_failing_call(bug, site):
                yield from placing.on_each_device(bug, [site], "use {}, not CUDA", _replace)
            text, imports = device_expressions.best_device_name(site, cuda=site.text)
            is_operand = not isinstance(site.parent, ast.Call | ast.keyword | ast.Assign | ast.arguments)
            splices = site.editor.replace(site.node, f"({text})" if is_operand else text)
            yield Change("choose the device by what the machine has", [*imports, *splices])


def _is_given_to_failing_call(bug: LocatedBug, site: EditSite) -> bool:
    return bug.failure is not None and site.node in ast.walk(bug.failure.node)


def _replace(site: EditSite, device: str) -> list[Splice]:
    is_wrapped = site.at(site.parent).callee == "torch.device"
    return site.editor.replace(site.parent if is_wrapped else site.node, device)


def _move_without_cuda(move: EditSite, device: str) -> list[Splice]:
    options = [move.at(given).text for given in move.node.keywords if given.arg != "device"]
    if options:
        return move.editor.unchain(move.node, f".to({', '.join([device, *options])})")
    return placing.redirect(move, device)


def call_cuda_only_if_present(bug: LocatedBug) -> Iterator[Change]:
    """For a statement such as `torch.cuda.synchronize()`, whose result nothing uses."""
    for call in bug.causes:
        if call.callee.startswith("torch.cuda.") and isinstance(call.parent, ast.Expr):
            is_available, imports = call.editor.spell("torch.cuda.is_available")
            splices = call.editor.put_under(call.parent, f"if {is_available}()")
            yield Change("call CUDA only where there is one", [*imports, *splices] if splices else [])


def use_float32(bug: LocatedBug) -> Iterator[Change]:
    """Narrow the tensor where it is made, or else where it is moved."""
    for site in dict.fromkeys([*bug.causes, *filter(None, [bug.failure])]):
        float32, imports = site.editor.spell("torch.float32")
        named = [node for node in ast.walk(site.node) if site.document.qualified(node) in _DOUBLES]
        if named:
            splices = [splice for node in named for splice in site.editor.replace(node, float32)]
        elif nodes.method(site.node) == "double":
            splices = site.editor.unchain(site.node, ".float()")
        elif site.callee in _FROM_DATA or (torch_api.is_move(site.node) and nodes.method(site.node) == "to"):
            splices = site.editor.set_keyword(site.node, "dtype", float32)
        elif site.callee == "torch.from_numpy":
            splices = site.editor.chain(site.node, ".float()")
        else:
            continue
        yield Change("use float32, as MPS has no float64", [*imports, *splices])
