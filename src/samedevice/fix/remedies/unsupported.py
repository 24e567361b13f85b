"""Repairs for an operator that the GPU lacks, or that it refuses for some dtypes or layouts."""

import ast
import re
from collections.abc import Iterator

from samedevice.fix.edit_sites import EditSite
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.remedies.placing import is_called, is_written_in_place
from samedevice.fix.workspace import Change, Splice
from samedevice.model.devices import MPS
from samedevice.syntax import nodes

_WHOLE_NUMBERS = re.compile(r"u?int\d+|bool")
_CASTS_BACK = {"int64": ".long()", "int32": ".int()"}


def compute_in_floats(bug: LocatedBug) -> Iterator[Change]:
    """Cast the operands to floating point, and the result back."""
    if _is_refused_by_library(bug):
        return
    dtypes = {argument.dtype for argument in bug.finding.arguments if argument.dtype}
    restore = _CASTS_BACK.get(next(iter(dtypes)), "") if len(dtypes) == 1 else ""
    restore = restore or ".to({}.dtype)"
    if all(map(_WHOLE_NUMBERS.fullmatch, dtypes)) and bug.wanted.type != MPS.type:
        yield Change(
            "compute in float64, which is exact up to 2**53", _there_and_back(bug, ".double()", restore)
        )
    else:
        yield Change("compute in float32", _there_and_back(bug, ".float()", restore))
        if not _is_unpacked(bug):
            yield Change("compute in float32", _convert_operands(bug, ".float()"))


def compute_on_cpu(bug: LocatedBug) -> Iterator[Change]:
    """Copy the operands to the CPU, and the result back."""
    if _is_refused_by_library(bug):
        return
    description = "run this one operator on the CPU, as the GPU lacks it"
    yield Change(description, _there_and_back(bug, ".cpu()", ".to({}.device)"))
    yield Change(description, _convert_operands(bug, ".cpu()"), needs_follow_up=True)


def reshape_in_place_of_view(bug: LocatedBug) -> Iterator[Change]:
    """`reshape` gives the same view where there is one, and otherwise a copy."""
    call = bug.failure
    if call and (name := nodes.method(call.node)) in ("view", "view_as"):
        method = call.at(call.node.func)
        renamed = method.text.removesuffix(name) + name.replace("view", "reshape")
        yield Change("reshape, which takes any layout", call.editor.replace(method.node, renamed))


def _is_refused_by_library(bug: LocatedBug) -> bool:
    """Only a library such as flash-attn names the argument at fault. It takes neither floats nor the CPU."""
    return any(argument.stray for argument in bug.finding.arguments)


def _there_and_back(bug: LocatedBug, convert: str, restore: str) -> list[Splice]:
    """Follow each operand with `convert`, and the result with `restore`, where `{}` is an operand's name."""
    converted = _convert_operands(bug, convert)
    if not (bug.failure and converted) or _is_unpacked(bug):
        return []
    if "{}" in restore:
        names = [operand.text for operand in _tensor_operands(bug) if nodes.dotted(operand.node)]
        if not names:
            return []
        restore = restore.replace("{}", names[0])
    # Around the operands' own edits, which may start and end where the whole does.
    *opening, closing = bug.failure.editor.chain(bug.failure.node, restore)
    return [*opening, *converted, closing]


def _convert_operands(bug: LocatedBug, convert: str) -> list[Splice]:
    operands = _tensor_operands(bug)
    return [splice for operand in operands for splice in operand.editor.chain(operand.node, convert)]


def _is_unpacked(bug: LocatedBug) -> bool:
    """Whether the result is several tensors, as in `a, b = f(x)` and `f(x).values`."""
    if bug.failure and nodes.last_name(bug.failure.parent) in ("values", "indices"):
        return True
    pairs = nodes.assigned(bug.failure.parent) if bug.failure else []
    return any(isinstance(target, ast.Tuple) for target, _ in pairs)


def _tensor_operands(bug: LocatedBug) -> list[EditSite]:
    """The failing expression's tensors, if each of them can be replaced by a copy."""
    failure = bug.failure
    if failure is None or not isinstance(failure.node, ast.expr) or nodes.method(failure.node) == "backward":
        return []
    operands = list(dict.fromkeys([*bug.operands(stray=True), *bug.operands(stray=False)]))
    if isinstance(failure.node, ast.BinOp) and isinstance(failure.node.op, ast.MatMult):
        operands = [failure.at(failure.node.left), failure.at(failure.node.right)]
    elif isinstance(failure.node, ast.Call):
        given = [nodes.receiver(failure.node)] if nodes.method(failure.node) and not failure.callee else []
        given += [argument for argument in failure.node.args if not isinstance(argument, ast.Constant)]
        if len(given) == len(bug.finding.arguments):  # then each is a tensor
            operands = list(map(failure.at, given))
    return [] if any(is_called(operand) or is_written_in_place(operand) for operand in operands) else operands
