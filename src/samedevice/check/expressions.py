"""Working out the devices of an expression, and noticing where two of them meet."""

import ast
from collections.abc import Callable
from typing import NamedTuple

from samedevice.check import values
from samedevice.check.checked_file import CheckedFile, quoted
from samedevice.check.values import LAYER, OTHER_DEVICE, PLACED, TENSOR, UNKNOWN, Value, ValueKind
from samedevice.model.codes import Code
from samedevice.syntax import nodes, torch_api
from samedevice.syntax.gpu_conditions import asks_about_hardware

_NO_OPERATOR = (ast.Is, ast.IsNot, ast.In, ast.NotIn)
_CONVERSIONS = ("to", "cuda", "cpu", "type_as", "type")


class _Evaluated(NamedTuple):
    """An expression, with what is known of it."""

    node: ast.expr
    value: Value


class Evaluator:
    """Evaluates the expressions of one call of one function, and flags a stranded value that meets a GPU's.

    `follow_call` gives the result of a call to a function of the same file, from its arguments' values.
    """

    def __init__(
        self,
        file: CheckedFile,
        names: dict[str, Value],
        attributes: dict[str, Value],
        follow_call: Callable[[ast.Call, dict[ast.expr, Value]], Value],
    ) -> None:
        self.names = names
        self.silent = False  # in code that is chosen by device, where nothing is flagged
        self._file, self._document = file, file.document
        self._attributes, self._follow_call = attributes, follow_call

    def value(self, node: ast.expr) -> Value:
        """What is known of an expression. Any meeting of devices within it is flagged on the way."""
        match node:
            case ast.Name(id=name):
                return self.names.get(name, UNKNOWN)
            case ast.Constant() | ast.Call() if torch_api.is_cpu(node):
                return OTHER_DEVICE
            case ast.Constant() | ast.Lambda():
                return UNKNOWN
            case ast.Call():
                return self._call(node)
            case ast.Attribute(value=ast.Name(id="self"), attr=name):
                return self._attributes.get(name, UNKNOWN)
            case ast.Attribute(value=owner, attr=name):
                return _attribute(self.value(owner), name)
            case ast.BinOp(left=left, right=right):
                return self.binary(node, left, right)
            case ast.Compare(ops=[operator]) if not isinstance(operator, _NO_OPERATOR):
                return self.binary(node, node.left, node.comparators[0])
            case ast.UnaryOp(op=ast.USub() | ast.Invert(), operand=operand):
                return self.value(operand)
            case ast.Subscript(value=owner, slice=index):
                self.value(index)
                return _item(self.value(owner), index)
            case ast.IfExp(test=test) if asks_about_hardware(test):
                return UNKNOWN
            case ast.IfExp(body=body, orelse=orelse):
                return values.either([self.value(body), self.value(orelse)])
            case ast.NamedExpr(target=target, value=inner):
                self.names[target.id] = self.value(inner)
                return self.names[target.id]
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp() | ast.DictComp():
                outer_names = dict(self.names)
                for loop in node.generators:
                    self.iterate(loop.target, loop.iter)
                self.value(node.value if isinstance(node, ast.DictComp) else node.elt)
                self.names = outer_names
                return UNKNOWN
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.value(child)
        return UNKNOWN

    def binary(self, node: ast.expr, left: ast.expr, right: ast.expr) -> Value:
        """The result of arithmetic or a comparison. A meeting is flagged at `node`."""
        return self._combine(node, [self._evaluated(left), self._evaluated(right)])

    def bind(self, target: ast.expr, value: Value) -> None:
        """Give a value to the target of an assignment or a loop."""
        match target:
            case ast.Name(id=name):
                self.names[name] = value
            case ast.Tuple(elts=members) | ast.List(elts=members):
                member_value = value if self._unpacks_several_tensors(target) else UNKNOWN
                for member in members:
                    self.bind(member, member_value)
            case ast.Starred(value=inner) | ast.Attribute(value=inner, attr="data"):
                self.bind(inner, UNKNOWN)

    def _unpacks_several_tensors(self, target: ast.expr) -> bool:
        """True for `a, b = x.chunk(2)`. `a, b = x` is another matter: the rows of `x` may be scalars."""
        source = getattr(self._document.parents[target], "value", None)
        if not isinstance(source, ast.Call):
            return False
        name = torch_api.operation(self._document, source) or nodes.method(source)
        return name in torch_api.GIVING_SEVERAL

    def iterate(self, target: ast.expr, source: ast.expr) -> None:
        """Bind a loop's target. Only stranded layers are followed into a loop."""
        self.bind(target, UNKNOWN)
        match target, source:
            case ast.Tuple(elts=[_, inner]), ast.Call(func=ast.Name(id="enumerate"), args=[items, *_]):
                self.iterate(inner, items)
            case ast.Tuple(elts=targets), ast.Call(func=ast.Name(id="zip"), args=sources):
                for inner, items in zip(targets, sources, strict=False):
                    self.iterate(inner, items)
            case _, ast.Call(func=ast.Attribute(value=items, attr="values")):
                self.iterate(target, items)
            case ast.Tuple(elts=[_, inner]), ast.Call(func=ast.Attribute(value=items, attr="items")):
                self.iterate(inner, items)
            case _:
                container = self.value(source)
                if container.kind is ValueKind.STRANDED_LAYERS:
                    self.bind(target, container.one_layer())

    def _evaluated(self, node: ast.expr) -> _Evaluated:
        return _Evaluated(node, self.value(node))

    def _combine(self, node: ast.expr, operands: list[_Evaluated]) -> Value:
        """The result of an operator that needs its operands on one device."""
        placed = next((operand for operand in operands if operand.value == PLACED), None)
        stray = next((operand for operand in operands if operand.value.is_stranded_tensor), None)
        if placed and stray:
            self._flag(node, stray, placed.node)
        if placed:
            return PLACED
        if stray:
            return stray.value
        return TENSOR if any(operand.value.is_tensor for operand in operands) else UNKNOWN

    def _call(self, call: ast.Call) -> Value:
        given = [
            self._evaluated(part) for argument in nodes.arguments(call) for part in nodes.spread(argument)
        ]
        if self._document.callee(call):
            return self._imported_call(call, given)
        if isinstance(call.func, ast.Attribute) and not nodes.own_attribute(call.func):
            return self._method_call(call, self._evaluated(call.func.value), given)
        called = self._evaluated(call.func)
        first_value = given[0].value if given else UNKNOWN
        if called.value.kind is ValueKind.STRANDED_LAYER and first_value == PLACED:
            self._flag(call, called, given[0].node)
            return PLACED
        if called.value != LAYER:
            return self._follow_call(call, dict(given))
        if not self._is_library_layer(call.func):
            return UNKNOWN
        if first_value.is_stranded_tensor and call.args:
            self._flag(call, given[0], call.func)
        return PLACED

    def _is_library_layer(self, node: ast.expr) -> bool:
        """Whether `self.name` is built of PyTorch's layers alone. The user's own may move its input."""
        owner, classes = self._document.class_of(node), self._file.classes
        stored = classes.stores(owner).get(nodes.own_attribute(node), []) if owner else []
        calls = (part for value in stored for part in ast.walk(value) if isinstance(part, ast.Call))
        return bool(stored) and not any(classes.named(call.func) for call in calls)

    def _imported_call(self, call: ast.Call, given: list[_Evaluated]) -> Value:
        device = nodes.keyword(call, "device")
        if made := values.made_by(self._document, call):
            return self._put_on(device) if device else made
        name = torch_api.operation(self._document, call)
        if name.endswith("_like") and given:
            return TENSOR if device else given[0].value
        if self._document.callee(call) == "torch.autograd.Variable" and given:
            return given[0].value
        return self._operate(call, name, given)

    def _method_call(self, call: ast.Call, owner: _Evaluated, given: list[_Evaluated]) -> Value:
        name = nodes.method(call)
        if not owner.value.is_tensor:
            return UNKNOWN
        if name in _CONVERSIONS:
            self._file.moved_tensors.add(owner.node)
            return self._converted(call, owner.value, given)
        if name.startswith("new_"):
            return PLACED if owner.value == PLACED and not nodes.keyword(call, "device") else TENSOR
        return self._operate(call, name, [owner, *given])

    def _converted(self, call: ast.Call, before: Value, given: list[_Evaluated]) -> Value:
        """The result of `.to(...)`, `.cuda()` or their like."""
        if nodes.method(call) != "to":
            return PLACED if nodes.method(call) == "cuda" else TENSOR
        if given and all(torch_api.is_dtype(self._document, argument.node) for argument in given):
            return before
        return self._put_on(torch_api.destination(call))

    def _put_on(self, device: ast.expr | None) -> Value:
        """A tensor that is put on `device`."""
        if device and torch_api.is_device(device) and self.value(device) != OTHER_DEVICE:
            return PLACED
        return TENSOR

    def _operate(self, call: ast.Call, name: str, operands: list[_Evaluated]) -> Value:
        """The result of one of PyTorch's functions or methods."""
        result = self._combine(call, operands if name in torch_api.COMBINING else operands[:1])
        keeps_dimension = name in torch_api.SHAPE_KEEPING and not _reshapes_to_scalar(call, name)
        if keeps_dimension or name in torch_api.GIVING_SEVERAL:
            return result
        if name in torch_api.REDUCING or name in torch_api.COMBINING:
            return TENSOR if result.is_stranded_tensor else result
        return UNKNOWN

    def _flag(self, node: ast.expr, stray: _Evaluated, placed: ast.expr) -> None:
        if self.silent:
            return
        if stray.value.kind is ValueKind.STRANDED_LAYER:
            code, subject = Code.UNREGISTERED_MODULE, f"a layer in `self.{stray.value.attribute}`"
            cause_text = "`.to(device)` does not look inside this plain container"
        elif stray.value.attribute:
            code, subject = Code.LEFT_BEHIND_ATTRIBUTE, f"`self.{stray.value.attribute}`"
            cause_text = "it is neither a parameter nor a buffer, so `.to(device)` leaves it behind"
        else:
            code, subject = Code.FACTORY_WITHOUT_DEVICE, quoted(stray.node)
            cause_text = "it is made here, without a device"
        message = f"{subject} stays on the CPU, but meets {quoted(placed)}, which goes to the GPU"
        self._file.flag(code, node, message, stray.value.origin, cause_text)


def _reshapes_to_scalar(call: ast.Call, name: str) -> bool:
    """`x.view(())`."""
    return name in ("view", "reshape") and any(not nodes.spread(argument) for argument in call.args)


def _attribute(owner: Value, name: str) -> Value:
    """`owner.name`."""
    if name == "device" and owner != PLACED:
        return OTHER_DEVICE
    if owner == LAYER and name in ("weight", "bias"):
        return PLACED
    return owner if owner.is_tensor and name in ("T", "mT", "data") else UNKNOWN


def _item(owner: Value, index: ast.expr) -> Value:
    """`owner[index]`."""
    if owner.kind is ValueKind.STRANDED_LAYERS:
        return owner if isinstance(index, ast.Slice) else owner.one_layer()
    if owner.is_stranded_tensor:
        # An integer may leave no dimension, and a CPU scalar may meet any device.
        keeps_dimension = any(
            isinstance(part, ast.Slice) or nodes.is_none(part) for part in nodes.spread(index)
        )
        return owner if keeps_dimension else TENSOR
    is_key = isinstance(index, ast.Constant) and isinstance(index.value, str)
    return owner if owner.is_tensor and not is_key else UNKNOWN
