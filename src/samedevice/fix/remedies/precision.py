"""Repairs for half precision that a program has only on a GPU."""

import ast
import math
from collections.abc import Iterator

from samedevice.fix import bindings
from samedevice.fix.edit_sites import EditSite
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.remedies.placing import is_called, is_written_in_place
from samedevice.fix.workspace import Change, Splice
from samedevice.syntax import definitions, nodes, torch_api

_LARGEST_FLOAT16 = 65504
_LARGEST_POWER = 32  # enough to tell that a number is too large
_PRODUCTS = ("matmul", "mm", "bmm", "baddbmm", "einsum", "linear")


def fit_constant(bug: LocatedBug) -> Iterator[Change]:
    """Replace `-1e9` with the lowest number of the tensor's own dtype."""
    for cause in bug.causes:
        is_stored = bindings.is_target(cause.node) and isinstance(cause.parent, ast.Assign)
        given = [cause.parent.value] if is_stored else list(ast.iter_child_nodes(cause.node))
        for constant in (cause.at(node.value if isinstance(node, ast.keyword) else node) for node in given):
            if abs(value := _number_at(constant)) > _LARGEST_FLOAT16:
                finfo, imports = cause.editor.spell("torch.finfo")
                limit = f"{finfo}({_dtype_at(bug, cause)}).{'min' if value < 0 else 'max'}"
                yield Change(
                    "use the limit of the tensor's own dtype",
                    imports + cause.editor.replace(constant.node, limit),
                )


def _number_at(site: EditSite) -> float:
    """The number that is written at a site or given to its name, or else 0."""
    name = definitions.name_read_by(site.node) if nodes.dotted(site.node) else ""
    return _number(next(definitions.values_given_to(name, site.document), None) if name else site.node)


def _number(node: ast.AST | None) -> float:
    match node:
        case ast.Constant(value=int(number) | float(number)):
            return number
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_number(operand)
        case ast.BinOp(left=base, op=ast.Pow(), right=power):
            return abs(_number(base)) ** min(abs(_number(power)), _LARGEST_POWER)
        case ast.Attribute(value=ast.Call() as call, attr="min" | "max" as limit):
            return (-math.inf if limit == "min" else math.inf) if nodes.called_name(call) == "finfo" else 0
    return 0


def _dtype_at(bug: LocatedBug, call: EditSite) -> str:
    if isinstance(call.node, ast.Call) and (dtype := nodes.keyword(call.node, "dtype")):
        return call.at(dtype).text
    names = [operand.text for operand in bug.operands(stray=True) if nodes.dotted(operand.node)]
    return f"{names[0]}.dtype" if names else call.editor.spell("torch.float16")[0]


def match_dtypes(bug: LocatedBug) -> Iterator[Change]:
    """Convert what is written to the dtype of its destination, or an input to that of its layer."""
    halves, others = bug.operands(stray=True), _float32_operands(bug)
    for sources, target in [(halves, other) for other in others] + [(others, half) for half in halves]:
        if _is_destination(target) and nodes.dotted(target.node):
            splices = _converted(sources, f".to({target.text}.dtype)")
            yield Change(f"convert the value to the dtype of `{target.text}`", splices)
    for layer in filter(is_called, halves):
        splices = _converted(others, f".to(next({layer.text}.parameters()).dtype)")
        yield Change("give the module its input in the dtype of its weights", splices)


def _is_destination(operand: EditSite) -> bool:
    """Whether the call writes the operand, or a copy of it, as `scatter` and `index_add` do."""
    is_receiver = isinstance(operand.parent, ast.Attribute) and operand.parent.attr.startswith(
        ("scatter", "index_", "masked_")
    )
    return is_receiver or is_written_in_place(operand)


def _float32_operands(bug: LocatedBug) -> list[EditSite]:
    spans = [argument.span for argument in bug.finding.arguments if argument.dtype == "float32"]
    return [operand for operand in bug.operands(stray=False) if operand.span in spans]


def _converted(operands: list[EditSite], suffix: str) -> list[Splice]:
    tensors = [site for site in operands if not is_called(site) and not is_written_in_place(site)]
    return [splice for site in tensors for splice in site.editor.chain(site.node, suffix)]


def widen_operand(bug: LocatedBug) -> Iterator[Change]:
    """Give the failing call float32 where it has half precision."""
    yield Change("convert it to float32", _converted(bug.operands(stray=True), ".float()"))


def leave_autocast(bug: LocatedBug) -> Iterator[Change]:
    """Run the failing statement in float32, with autocast off."""
    spans = [argument.span for argument in bug.finding.arguments if "float" in (argument.dtype or "")]
    given = [site for site in (*bug.operands(stray=True), *bug.operands(stray=False)) if site.span in spans]
    if bug.failure and bug.is_under_autocast:
        yield _outside_autocast(bug.failure, given)


def _outside_autocast(operation: EditSite, operands: list[EditSite]) -> Change:
    names = [site.text for site in operands if nodes.dotted(site.node) and not is_called(site)]
    autocast, imports = operation.editor.spell("torch.autocast")
    manager = f"{autocast}({names[0]}.device.type, enabled=False)" if names else None
    block = operation.editor.put_within(operation.statement, manager) if manager else []
    splices = imports + block + _converted(operands, ".float()") if block else []
    return Change("compute this in float32, outside autocast", splices)


def widen_before_overflow(bug: LocatedBug) -> Iterator[Change]:
    """Convert to float32 what goes into the operation that overflowed."""
    description = "compute it in float32"
    for cause in bug.causes:
        node, operands = cause.node, _operands_of(cause)
        if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add):
            total, part = cause.at(node.target).text, cause.editor.operand(node.value)
            yield Change(description, cause.editor.replace(node, f"{total} = {total} + {part}.float()"))
        elif isinstance(getattr(node, "op", None), ast.MatMult) or nodes.called_name(node) in _PRODUCTS:
            yield _outside_autocast(cause, operands)  # which would narrow them again
        else:
            yield from (Change(description, _converted([operand], ".float()")) for operand in operands)


def _operands_of(operation: EditSite) -> list[EditSite]:
    """What may be the tensors of an operator, a tensor's method or one of torch's functions."""
    node, given = operation.node, []
    if isinstance(node, ast.BinOp):
        given = [node.left, node.right]
    elif operation.callee.startswith("torch."):
        given = node.args
    elif nodes.method(node) in torch_api.REDUCING | torch_api.SHAPE_KEEPING:
        given = [nodes.receiver(node), *node.args]
    return [operation.at(part) for part in given if not isinstance(part, ast.Constant | ast.UnaryOp)]


def train_in_float32(bug: LocatedBug) -> Iterator[Change]:
    """Keep in float32 the weights that are trained. Frozen ones may stay narrow."""
    for cast in bug.causes:
        if not isinstance(cast.node, ast.Call):
            continue
        if nodes.method(cast.node) in ("half", "bfloat16"):
            yield Change(
                "leave the weights in float32, for autocast to narrow", cast.editor.unchain(cast.node)
            )
        targets = nodes.targets(cast.statement)
        receiver = nodes.receiver(cast.node) if nodes.method(cast.node) else None
        if model := nodes.dotted(targets[0] if targets else receiver):
            step = cast.editor.indent_step
            lines = [
                f"for weight in {model}.parameters():",
                f"{step}if weight.requires_grad:",
                f"{step * 2}weight.data = weight.data.float()",
            ]
            if not nodes.uses_of("weight", cast.scope):
                yield Change(
                    "keep the weights that are trained in float32",
                    cast.editor.insert_after(cast.statement, *lines),
                )
