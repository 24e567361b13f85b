"""The mistakes that show in a single statement."""

import ast

from samedevice.check.checked_file import CheckedFile, quoted
from samedevice.check.notebooks import Notebook
from samedevice.model.codes import Code
from samedevice.syntax import nodes, torch_api, vocabulary
from samedevice.syntax.document import Document

_DYNAMIC_ATTRIBUTES = {"setattr", "__setattr__", "__getattr__", "__dict__", "vars"}
# Tensors have these, but so do modules and the batch objects of some libraries.
_SHARED_ATTRIBUTES = torch_api.CASTS | {"to", "cuda", "cpu", "device", "size"}


def inspect(file: CheckedFile) -> None:
    """Flag dropped results, moved parameters and a `self.device` that does not exist."""
    document = file.document
    shown = document.cell_results if isinstance(document, Notebook) else set()
    for statement in document.all(ast.Expr):
        if isinstance(statement.value, ast.Call) and statement not in shown:
            _check_dropped_result(file, statement.value)
    for call in document.all(ast.Call):
        if torch_api.is_move(call):
            _check_moved_parameter(file, call)
    for node in document.all(ast.Attribute):
        if nodes.own_attribute(node) == "device" and isinstance(node.ctx, ast.Load):
            _check_own_device(file, node)


def _check_dropped_result(file: CheckedFile, call: ast.Call) -> None:
    if file.document.callee(call) == "torch.device":
        file.flag(Code.BARE_DEVICE, call, f"{quoted(call)} only names a device, and its result is dropped")
    elif torch_api.is_move(call):
        moved = nodes.receiver(call)
        if moved in file.moved_tensors or _is_used_as_tensor(file.document, moved):
            message = f"the result of {quoted(call)} is dropped, so {quoted(moved)} stays where it is"
            file.flag(Code.DISCARDED_MOVE, call, message)


def _is_used_as_tensor(document: Document, name: ast.expr) -> bool:
    """Whether some use of a name fits only a tensor, and none fits only something else.

    Modules move in place, and so do the batches of some libraries, so `x.to(device)` alone is no mistake.
    """
    if not isinstance(name, ast.Name):
        return False
    is_tensor = False
    for use in nodes.own_nodes(document.scope_of(name)):
        if not (isinstance(use, ast.Name) and use.id == name.id):
            continue
        match document.parents[use]:
            case ast.Attribute(attr=attribute) if attribute in torch_api.TENSOR_ATTRIBUTES:
                is_tensor = True
            case ast.Attribute(attr=attribute) if attribute not in _SHARED_ATTRIBUTES:
                return False
            case ast.Call(func=called) if called is use:
                return False
            case ast.keyword(arg=None) | ast.Subscript(slice=ast.Constant(value=str())):
                return False
            case ast.BinOp(op=ast.Mult() | ast.Sub() | ast.Div() | ast.MatMult() | ast.Pow()):
                is_tensor = True
            case ast.Tuple(ctx=ast.Store()) as group if _is_unpacked_batch(document, group):
                is_tensor = True
    return is_tensor


def _is_unpacked_batch(document: Document, group: ast.Tuple) -> bool:
    """True of `x, y` in `for x, y in loader` and in `for i, (x, y) in enumerate(loader)`."""
    loop = document.statement_of(group)
    if not isinstance(loop, ast.For):
        return False
    names = [nodes.last_name(part) for part in ast.walk(loop.iter)]
    holds_whole_batches = group is loop.target and ("enumerate" in names or "zip" in names)
    return any(map(vocabulary.holds_data_loader, names)) and not holds_whole_batches


def _check_moved_parameter(file: CheckedFile, move: ast.Call) -> None:
    document, parameter = file.document, nodes.receiver(move)
    is_wrapped_again = document.callee(document.parents[move]) in torch_api.PARAMETER
    if document.callee(parameter) not in torch_api.PARAMETER or is_wrapped_again:
        return
    parts = list(ast.walk(parameter))
    # If the data is on that device already, `.to()` returns the parameter itself.
    if any(torch_api.is_move(part) or getattr(part, "arg", "") == "device" for part in parts):
        return
    callees = [document.callee(part) for part in parts]
    is_new = any(name in torch_api.FACTORIES or name in torch_api.LEGACY_DTYPES for name in callees)
    is_kept = any(nodes.own_attribute(target) for target, _ in nodes.assigned(document.parents[move]))
    if is_new or is_kept:
        message = "moving a new `Parameter` gives a plain copy, which is neither registered nor trained"
        file.flag(Code.MOVED_PARAMETER, move, message)


def _check_own_device(file: CheckedFile, use: ast.Attribute) -> None:
    document, classes = file.document, file.classes
    owner = document.class_of(use)
    if owner is None or not classes.is_plain_module(owner) or "device" in classes.stores(owner):
        return
    family = classes.family(owner)
    if any(_may_define_device(document, relative) for relative in family):
        return
    for other in document.all(ast.Attribute):
        if other.attr == "device" and isinstance(other.ctx, ast.Store):
            may_be_this_object = not nodes.own_attribute(other) or document.class_of(other) in family
            if may_be_this_object:
                return
    message = f"`{owner.name}` never defines `self.device`, and `nn.Module` has no such attribute"
    file.flag(Code.MISSING_DEVICE_ATTRIBUTE, use, message)


def _may_define_device(document: Document, owner: ast.ClassDef) -> bool:
    """Whether a class has a member called `device`, or any way to get one that the source does not show."""
    if owner.decorator_list or owner.keywords:
        return True
    for part in ast.walk(owner):
        match part:
            case ast.Constant(value="device") | ast.FunctionDef(name="device"):
                return True
            case ast.Name(id="device") if document.function_of(part) is None:
                return True
        if (getattr(part, "name", None) or nodes.last_name(part)) in _DYNAMIC_ATTRIBUTES:
            return True
    return False
