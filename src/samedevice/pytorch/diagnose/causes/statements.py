"""What the user's source shows about a cause."""

import ast
import re

from samedevice.findings.model import Place, Remark
from samedevice.pytorch.diagnose import syntax
from samedevice.pytorch.diagnose.causes.evidence import Evidence, assigned_by
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.holders import Link
from samedevice.pytorch.diagnose.operands import Operand
from samedevice.pytorch.diagnose.syntax import Node
from samedevice.pytorch.diagnose.tracking.origins import Step

_CONVERSIONS = ("float", "double", "half", "long", "bool", "int", "to", "type", "contiguous", "detach")


def is_dropped(call: Node) -> bool:
    """Whether nothing uses a move's result."""
    node = call
    while True:
        parent = node.parent
        if isinstance(parent.tree, ast.Attribute) and parent.tree.attr in _CONVERSIONS:
            node = parent.parent
        elif isinstance(parent.tree, (ast.Tuple, ast.List, ast.ListComp, ast.DictComp)):
            node = parent
        else:
            return isinstance(parent.tree, ast.Expr) or _only_rebinds_loop_variable(parent)


def _only_rebinds_loop_variable(statement: Node) -> bool:
    """`for t in tensors: t = t.to(device)`"""
    loop = statement.enclosing(ast.For)
    names = [target.id for target in assigned_by(statement) if isinstance(target, ast.Name)]
    if (
        not loop
        or len(names) != 1
        or names[0] not in {syntax.last_name(each) for each in ast.walk(loop.tree.target)}
    ):
        return False
    uses = [each for each in ast.walk(loop.tree) if isinstance(each, ast.Name) and each.id == names[0]]
    return all(each.lineno <= statement.tree.end_lineno for each in uses)


def is_memoised(node: Node | None) -> bool:
    function = node and node.enclosing(syntax.FUNCTIONS)
    decorators = function.tree.decorator_list if function else []
    return any(re.search("cache|memo", syntax.last_name(each)) for each in decorators)


def bare_devices(failure: Failure) -> list[Remark]:
    """Statements `torch.device(...)`, which look as if they chose a device."""
    files = {position.code.co_filename for position in failure.stack if position.user}
    return [
        Remark(
            "bare-device",
            "this statement does nothing: `torch.device(...)` only names a device",
            statement.place,
        )
        for name in sorted(files)
        for statement in syntax.parse(name).all(ast.Expr)
        if isinstance(statement.tree.value, ast.Call)
        and ast.unparse(statement.tree.value.func) == "torch.device"
    ]


def stale_device(evidence: Evidence, made: Step) -> list[Remark]:
    """`device=self.device`, where that attribute was set before the module moved."""
    call = syntax.node_at(made.position)
    frames = [
        frame
        for frame in evidence.failure.frames
        if made.position and frame.position.code is made.position.code
    ]
    for keyword in getattr(call.tree, "keywords", []) if call and frames else []:
        if keyword.arg == "device" and isinstance(keyword.value, ast.Attribute):
            owner = syntax.evaluate(keyword.value.value, frames[-1].live)
            name = keyword.value.attr
            if name in syntax.attributes_of(owner) and (
                statement := evidence.assignment(Link(owner, f".{name}"))
            ):
                text = f"`{ast.unparse(keyword.value)}` was set here, and a move does not change it"
                return [Remark("stale-device", text, statement.place)]
    return []


def loop_that_binds(failure: Failure, stray: Operand | None) -> Place | None:
    """The innermost running loop whose variables hold `stray`."""
    for frame in reversed(failure.frames):
        node = syntax.node_at(frame.position) if frame.position.user else None
        for loop in (each for each in (node.ancestors() if node else ()) if isinstance(each.tree, ast.For)):
            for name in ast.walk(loop.tree.target):
                value = syntax.evaluate(name, frame.live)
                items = (
                    value.values()
                    if type(value) is dict
                    else value
                    if type(value) in (list, tuple)
                    else [value]
                )
                origins = [Operand("", item).origin for item in items]
                if (
                    stray
                    and stray.origin
                    and any(each and each.root in stray.origin.history for each in origins)
                ):
                    return loop.child(loop.tree.iter).place
    return None


def assignment_to(name: str, failure: Failure) -> Place | None:
    """The only statement in the stack's files that assigns the variable or attribute that `name` ends in."""
    last = name.partition("[")[0].rpartition(".")[2]
    files = {position.code.co_filename for position in failure.stack if position.user}
    found = [
        node
        for file in files
        for node in syntax.parse(file).all((ast.Assign, ast.AnnAssign))
        if last in map(syntax.last_name, assigned_by(node)) and not isinstance(node.tree.value, ast.Constant)
    ]
    return found[0].child(found[0].tree.value).place if len(found) == 1 and found[0].tree.value else None


def default_device_call(failure: Failure) -> Place | None:
    for file in syntax.user_files(failure.stack):
        for call in file.all(ast.Call):
            if syntax.last_name(call.tree) in ("set_default_device", "set_default_tensor_type"):
                return call.place
    return None
