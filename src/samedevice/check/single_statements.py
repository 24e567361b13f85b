"""The mistakes that show in a single statement."""

import ast
import re

from samedevice.check.notebooks import Notebook
from samedevice.check.subject import Subject, quoted
from samedevice.model.codes import Code
from samedevice.syntax import nodes, torch_api
from samedevice.syntax.document import Document

_LOADER = re.compile(r"loader|(^|_)dl$", re.IGNORECASE)
_DYNAMIC_ATTRIBUTES = {"setattr", "__setattr__", "__getattr__", "__dict__", "vars"}


def inspect(subject: Subject) -> None:
    document = subject.document
    shown = document.cell_results if isinstance(document, Notebook) else set()
    for statement in document.all(ast.Expr):
        if isinstance(statement.value, ast.Call) and statement not in shown:
            _dropped_result(subject, statement.value)
    for call in document.all(ast.Call):
        if torch_api.is_move(call):
            _moved_parameter(subject, call)
    for node in document.all(ast.Attribute):
        if node.attr == "device" and nodes.own_attribute(node) and isinstance(node.ctx, ast.Load):
            _missing_device(subject, node)


def _dropped_result(subject: Subject, call: ast.Call) -> None:
    if subject.document.callee(call) == "torch.device":
        subject.flag(Code.BARE_DEVICE, call, f"{quoted(call)} only names a device, and its result is dropped")
    elif torch_api.is_move(call):
        moved = nodes.receiver(call)
        if moved in subject.tensors or _used_as_tensor(subject.document, moved):
            message = f"the result of {quoted(call)} is dropped, so {quoted(moved)} stays where it is"
            subject.flag(Code.DISCARDED_MOVE, call, message)


def _used_as_tensor(document: Document, node: ast.expr) -> bool:
    """Modules move in place, and so do batches of some libraries, so the name's other uses must tell."""
    if not isinstance(node, ast.Name):
        return False
    uses = [
        n for n in nodes.own_nodes(document.scope_of(node)) if isinstance(n, ast.Name) and n.id == node.id
    ]
    evidence = False
    for use in uses:
        match document.parents[use]:
            case ast.Attribute(attr=name) if name in torch_api.TENSOR_ATTRIBUTES:
                evidence = True
            case ast.Attribute(attr=name) if name not in (
                "to",
                "cuda",
                "cpu",
                "device",
                "size",
                *torch_api.CASTS,
            ):
                return False
            case ast.Call(func=callee) if callee is use:
                return False
            case ast.keyword(arg=None) | ast.Subscript(slice=ast.Constant(value=str())):
                return False
            case ast.BinOp(op=ast.Mult() | ast.Sub() | ast.Div() | ast.MatMult() | ast.Pow()):
                evidence = True
            case ast.Tuple(ctx=ast.Store()) as group:
                evidence = evidence or _is_unpacked_batch(document, group)
    return evidence


def _is_unpacked_batch(document: Document, group: ast.Tuple) -> bool:
    """`x, y` in `for x, y in loader` and in `for i, (x, y) in enumerate(loader)`."""
    loop = document.statement_of(group)
    if not isinstance(loop, ast.For):
        return False
    names = [nodes.last_name(each) for each in ast.walk(loop.iter)]
    wrapped = "enumerate" in names or "zip" in names
    return any(map(_LOADER.search, names)) and (group is not loop.target or not wrapped)


def _moved_parameter(subject: Subject, call: ast.Call) -> None:
    document = subject.document
    wrapped_again = document.callee(document.parents[call]) in torch_api.PARAMETER
    made = nodes.receiver(call)
    if document.callee(made) not in torch_api.PARAMETER or wrapped_again:
        return
    # If the data is on that device already, `.to()` returns the parameter itself.
    inside = list(ast.walk(made))
    placed = any(torch_api.is_move(each) or getattr(each, "arg", "") == "device" for each in inside)
    is_new = any(document.callee(each) in (*torch_api.FACTORIES, *torch_api.LEGACY_DTYPES) for each in inside)
    is_kept = any(nodes.own_attribute(target) for target, _ in nodes.assigned(document.parents[call]))
    if (is_new or is_kept) and not placed:
        message = "moving a new `Parameter` gives a plain copy, which is neither registered nor trained"
        subject.flag(Code.MOVED_PARAMETER, call, message)


def _missing_device(subject: Subject, node: ast.Attribute) -> None:
    document, classes = subject.document, subject.classes
    owner = document.class_of(node)
    if owner is None or not classes.is_plain_module(owner) or "device" in classes.stores(owner):
        return
    family = classes.family(owner)
    if any(each.decorator_list or each.keywords for each in family):
        return
    for member in (each for relative in family for each in ast.walk(relative)):
        name = getattr(member, "name", None) or nodes.last_name(member)
        in_class_body = isinstance(member, ast.Name) and document.function_of(member) is None
        defined = in_class_body or isinstance(member, ast.FunctionDef)
        by_name = isinstance(member, ast.Constant) and member.value == "device"
        if by_name or name in _DYNAMIC_ATTRIBUTES or (name == "device" and defined):
            return
    for other in document.all(ast.Attribute):
        may_be_ours = not nodes.own_attribute(other) or document.class_of(other) in family
        if other.attr == "device" and isinstance(other.ctx, ast.Store) and may_be_ours:
            return
    message = f"`{owner.name}` never defines `self.device`, and `nn.Module` has no such attribute"
    subject.flag(Code.MISSING_DEVICE_ATTRIBUTE, node, message)
