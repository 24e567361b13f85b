"""Working out the devices of an expression, and noticing where two of them meet."""

import ast
from collections.abc import Callable

from samedevice.check import values
from samedevice.check.subject import Subject, depends_on_device, quoted
from samedevice.check.values import PLACED, TENSOR, UNKNOWN, Kind, Value
from samedevice.model.codes import Code
from samedevice.syntax import nodes, torch_api

_NO_OPERATOR = (ast.Is, ast.IsNot, ast.In, ast.NotIn)
_Operand = tuple[ast.expr, Value]


class Expressions:
    """The expressions of one call of one function."""

    def __init__(
        self,
        subject: Subject,
        names: dict[str, Value],
        attributes: dict[str, Value],
        follow_call: Callable[[ast.Call, dict[ast.expr, Value]], Value],
    ) -> None:
        self.names = names
        self.silent = False  # in a branch that is chosen by device
        self._subject, self._document = subject, subject.document
        self._attributes, self._follow_call = attributes, follow_call

    def value(self, node: ast.expr) -> Value:
        match node:
            case ast.Name(id=name):
                return self.names.get(name, UNKNOWN)
            case ast.Constant() | ast.Call() if torch_api.is_cpu(node):
                return Value(Kind.OTHER_DEVICE)
            case ast.Constant() | ast.Lambda():
                return UNKNOWN
            case ast.Call():
                return self._call(node)
            case ast.Attribute(value=ast.Name(id="self"), attr=name):
                return self._attributes.get(name, UNKNOWN)
            case ast.Attribute(value=owner, attr=name):
                held = self.value(owner)
                if name == "device" and held != PLACED:
                    return Value(Kind.OTHER_DEVICE)
                if held.kind is Kind.LAYER and name in ("weight", "bias"):
                    return PLACED
                return held if held.is_tensor and name in ("T", "mT", "data") else UNKNOWN
            case ast.BinOp(left=left, right=right):
                return self.combine(node, [(left, self.value(left)), (right, self.value(right))])
            case ast.Compare(left=left, ops=[operator], comparators=[right]) if not isinstance(
                operator, _NO_OPERATOR
            ):
                return self.combine(node, [(left, self.value(left)), (right, self.value(right))])
            case ast.UnaryOp(op=ast.USub() | ast.Invert(), operand=operand):
                return self.value(operand)
            case ast.Subscript(value=owner, slice=index):
                self.value(index)
                return _item(self.value(owner), index)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return (
                    UNKNOWN
                    if depends_on_device(test)
                    else values.either([self.value(body), self.value(orelse)])
                )
            case ast.NamedExpr(target=target, value=inner):
                self.names[target.id] = self.value(inner)
                return self.names[target.id]
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp() | ast.DictComp():
                outer = dict(self.names)
                for loop in node.generators:
                    self.iterate(loop.target, loop.iter)
                self.value(node.value if isinstance(node, ast.DictComp) else node.elt)
                self.names = outer
                return UNKNOWN
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.value(child)
        return UNKNOWN

    def bind(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self.names[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            for each in target.elts:
                self.bind(each, value if value.kind is Kind.STRANDED and self._is_grid(target) else UNKNOWN)
        elif isinstance(target, ast.Starred) or (isinstance(target, ast.Attribute) and target.attr == "data"):
            self.bind(target.value, UNKNOWN)

    def _is_grid(self, target: ast.expr) -> bool:
        source = getattr(self._document.parents[target], "value", None)
        return self._document.callee(source) == "torch.meshgrid"

    def iterate(self, target: ast.expr, source: ast.expr) -> None:
        self.bind(target, UNKNOWN)
        match target, source:
            case ast.Tuple(elts=[_, inner]), ast.Call(func=ast.Name(id="enumerate"), args=[items, *_]):
                self.iterate(inner, items)
            case ast.Tuple(elts=targets), ast.Call(func=ast.Name(id="zip"), args=sources):
                for pair in zip(targets, sources, strict=False):
                    self.iterate(*pair)
            case _, ast.Call(func=ast.Attribute(value=items, attr="values")):
                self.iterate(target, items)
            case ast.Tuple(elts=[_, inner]), ast.Call(func=ast.Attribute(value=items, attr="items")):
                self.iterate(inner, items)
            case _:
                if (held := self.value(source)).kind is Kind.STRANDED_LAYERS:
                    self.bind(target, Value(Kind.STRANDED_LAYER, held.origin, held.attribute))

    def combine(self, node: ast.expr, operands: list[_Operand]) -> Value:
        """The result of an operator that needs its operands on one device."""
        placed = next((each for each, value in operands if value.kind is Kind.PLACED), None)
        stray = next((each for each in operands if each[1].kind is Kind.STRANDED), None)
        if placed and stray:
            self._flag(node, stray, placed)
        if placed:
            return PLACED
        return stray[1] if stray else TENSOR if any(value.is_tensor for _, value in operands) else UNKNOWN

    def _call(self, call: ast.Call) -> Value:
        given = [(each, self.value(each)) for argument in nodes.arguments(call) for each in _spread(argument)]
        if self._document.callee(call):
            made = values.made_by(self._document, call)
            if made and (device := nodes.keyword(call, "device")):
                return self._on(device)
            return made or self._library_call(call, given)
        if isinstance(call.func, ast.Attribute) and not nodes.own_attribute(call.func):
            return self._method_call(
                call, call.func.attr, (call.func.value, self.value(call.func.value)), given
            )
        target, leading = self.value(call.func), given[0] if given else (call, UNKNOWN)
        if target.kind is Kind.STRANDED_LAYER and leading[1].kind is Kind.PLACED:
            self._flag(call, (call.func, target), leading[0])
            return PLACED
        if target.kind is Kind.LAYER:
            if leading[1].kind is Kind.STRANDED and call.args and self._is_library_layer(call.func):
                self._flag(call, leading, call.func)
            return PLACED if self._is_library_layer(call.func) else UNKNOWN
        return self._follow_call(call, dict(given))

    def _on(self, device: ast.expr | None) -> Value:
        """A tensor that is put on `device`."""
        placed = device and torch_api.is_device(device) and self.value(device).kind is not Kind.OTHER_DEVICE
        return PLACED if placed else TENSOR

    def _is_library_layer(self, node: ast.expr) -> bool:
        """A module of the user's own may move its input, or its result."""
        owner = self._document.class_of(node)
        made = self._subject.classes.stores(owner).get(nodes.own_attribute(node), []) if owner else []
        layers = (each for value in made for each in ast.walk(value) if isinstance(each, ast.Call))
        return bool(made) and not any(self._subject.classes.named(layer.func) for layer in layers)

    def _library_call(self, call: ast.Call, given: list[_Operand]) -> Value:
        name = torch_api.operation(self._document, call)
        if name.endswith("_like") and given:
            return TENSOR if nodes.keyword(call, "device") else given[0][1]
        if self._document.callee(call) == "torch.autograd.Variable" and given:
            return given[0][1]
        return self._operate(call, name, given)

    def _method_call(self, call: ast.Call, name: str, owner: _Operand, given: list[_Operand]) -> Value:
        held = owner[1]
        if name in ("to", "cuda", "cpu", "type_as", "type"):
            if not held.is_tensor:
                return UNKNOWN
            self._subject.tensors.add(owner[0])
            if name == "to" and given and all(torch_api.is_dtype(self._document, each) for each, _ in given):
                return held
            if name == "to":
                return self._on(torch_api.destination(call))
            return PLACED if name == "cuda" else TENSOR
        if not held.is_tensor:
            return UNKNOWN
        if name.startswith("new_"):
            return PLACED if held == PLACED and not nodes.keyword(call, "device") else TENSOR
        return self._operate(call, name, [owner, *given] if name in torch_api.COMBINING else [owner])

    def _operate(self, call: ast.Call, name: str, operands: list[_Operand]) -> Value:
        if name not in torch_api.COMBINING:
            operands = operands[:1]
        result = self.combine(call, operands)
        emptied = name in ("view", "reshape") and any(
            isinstance(a, ast.Tuple | ast.List) and not a.elts for a in call.args
        )
        if name in torch_api.SHAPE_KEEPING and not emptied:
            return result
        if name in torch_api.REDUCING | torch_api.COMBINING:
            return TENSOR if result.kind is Kind.STRANDED else result
        return UNKNOWN

    def _flag(self, node: ast.expr, stray: _Operand, placed: ast.expr) -> None:
        if self.silent:
            return
        holder, value = stray
        meeting = f"stays on the CPU, but meets {quoted(placed)}, which goes to the GPU"
        if value.kind is Kind.STRANDED_LAYER:
            message = f"a layer in `self.{value.attribute}` {meeting}"
            cause_text = "`.to(device)` does not look inside this plain container"
            self._subject.flag(Code.UNREGISTERED_MODULE, node, message, value.origin, cause_text)
        elif value.attribute:
            message = f"`self.{value.attribute}` {meeting}"
            cause_text = "it is neither a parameter nor a buffer, so `.to(device)` leaves it behind"
            self._subject.flag(Code.LEFT_BEHIND_ATTRIBUTE, node, message, value.origin, cause_text)
        else:
            cause_text = "it is made here, without a device"
            self._subject.flag(
                Code.FACTORY_WITHOUT_DEVICE, node, f"{quoted(holder)} {meeting}", value.origin, cause_text
            )


def _spread(argument: ast.expr) -> list[ast.expr]:
    return argument.elts if isinstance(argument, ast.List | ast.Tuple) else [argument]


def _item(owner: Value, index: ast.expr) -> Value:
    if owner.kind is Kind.STRANDED_LAYERS:
        return (
            owner
            if isinstance(index, ast.Slice)
            else Value(Kind.STRANDED_LAYER, owner.origin, owner.attribute)
        )
    if owner.kind is Kind.STRANDED:
        # An integer may leave no dimension, and a CPU scalar may meet any device.
        return (
            owner
            if any(isinstance(part, ast.Slice) or nodes.is_none(part) for part in _spread(index))
            else TENSOR
        )
    is_key = isinstance(index, ast.Constant) and isinstance(index.value, str)
    return owner if owner.is_tensor and not is_key else UNKNOWN
