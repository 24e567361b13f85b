"""What the user's source shows about a cause."""

import ast
import re

from samedevice.model.findings import Remark, RemarkKind
from samedevice.model.places import Place
from samedevice.pytorch.diagnose import syntax
from samedevice.pytorch.diagnose.evidence import Evidence, assigned_by
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.syntax import Node
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.holders import Link
from samedevice.pytorch.tracking.origins import Origin, Step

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
            RemarkKind.BARE_DEVICE,
            "this statement does nothing: `torch.device(...)` only names a device",
            statement.place,
        )
        for name in sorted(files)
        for statement in syntax.parse(name).all(ast.Expr)
        if isinstance(statement.tree.value, ast.Call)
        and ast.unparse(statement.tree.value.func) == "torch.device"
    ]


def device_arguments(call: Node) -> list[ast.expr]:
    """The arguments of a call that are variables or attributes which name a device."""
    values = [*getattr(call.tree, "args", []), *(each.value for each in getattr(call.tree, "keywords", []))]
    names = (ast.Name, ast.Attribute)
    return [each for each in values if isinstance(each, names) and "dev" in syntax.last_name(each).lower()]


def stale_device(evidence: Evidence, step: Step) -> list[Remark]:
    """`self.device`, where that attribute was set before the module moved."""
    call, position = syntax.node_at(step.position), step.position
    running = [
        each.live for each in evidence.failure.frames if position and each.live.f_code is position.code
    ]
    for argument in device_arguments(call) if call and running else []:
        owner = syntax.evaluate(argument.value, running[-1]) if isinstance(argument, ast.Attribute) else None
        name = syntax.last_name(argument)
        if name in syntax.attributes_of(owner) and (
            statement := evidence.assignment(Link(owner, f".{name}"))
        ):
            text = f"`{ast.unparse(argument)}` was set here, and a move does not change it"
            return [Remark(RemarkKind.STALE_DEVICE, text, statement.place)]
    return []


def loop_that_binds(failure: Failure, origin: Origin) -> Place | None:
    """The innermost running loop whose variables hold a tensor of that history."""
    for frame in reversed(failure.frames):
        node = syntax.node_at(frame.position) if frame.position.user else None
        for loop in (each for each in (node.ancestors() if node else ()) if isinstance(each.tree, ast.For)):
            values = [syntax.evaluate(name, frame.live) for name in ast.walk(loop.tree.target)]
            bound = operands.flatten(
                ("", list(each.values()) if type(each) is dict else each) for each in values
            )
            if any(each.origin and each.origin.root in origin.history for each in bound):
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


def only_call(failure: Failure, *functions: str) -> Place | None:
    """The call to one of `functions` in the user's files, if there is just one."""
    calls = (call for file in syntax.user_files(failure.stack) for call in file.all(ast.Call))
    found = [call for call in calls if syntax.last_name(call.tree) in functions]
    return found[0].place if len(found) == 1 else None
