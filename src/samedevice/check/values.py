"""What is known of a value's device, and what a factory or an input starts as."""

import ast
import enum
import re
from collections.abc import Iterable
from dataclasses import dataclass

from samedevice.syntax import nodes, torch_api, vocabulary
from samedevice.syntax.document import Document, Function

# `Tensor`, `torch.FloatTensor`, `Optional[Tensor]`, `Tensor | None`.
_TENSOR_ANNOTATION = re.compile(r"((\w+\.)?Optional\[)?(\w+\.)?\w*Tensor\]?( \| None)?")


class ValueKind(enum.Enum):
    """What a value is, and where it will be once the model is on a GPU."""

    UNKNOWN = enum.auto()
    TENSOR = enum.auto()  # a tensor on a device that is not known
    PLACED = enum.auto()  # a tensor that is wherever the model is
    STRANDED = enum.auto()  # a tensor with at least one dimension that stays on the CPU
    OTHER_DEVICE = enum.auto()  # a device that may not be the model's
    LAYER = enum.auto()  # a module with weights that is wherever the model is
    STRANDED_LAYER = enum.auto()  # one that stays on the CPU
    STRANDED_LAYERS = enum.auto()  # a plain list or dict of those


@dataclass(frozen=True)
class Value:
    """What the source alone tells of an expression's value."""

    kind: ValueKind
    origin: ast.AST | None = None  # where something stranded was made
    attribute: str = ""  # the attribute of `self` that left it behind

    @property
    def is_tensor(self) -> bool:
        return self.kind in (ValueKind.TENSOR, ValueKind.PLACED, ValueKind.STRANDED)

    @property
    def is_stranded_tensor(self) -> bool:
        return self.kind is ValueKind.STRANDED

    def one_layer(self) -> "Value":
        """A member of this container of stranded layers."""
        return Value(ValueKind.STRANDED_LAYER, self.origin, self.attribute)


UNKNOWN = Value(ValueKind.UNKNOWN)
TENSOR = Value(ValueKind.TENSOR)
PLACED = Value(ValueKind.PLACED)
OTHER_DEVICE = Value(ValueKind.OTHER_DEVICE)
LAYER = Value(ValueKind.LAYER)


def either(values: list[Value]) -> Value:
    """The value after branches join. One branch that strands a tensor is enough for a bug."""
    if len(set(values)) == 1:
        return values[0]
    return _first(ValueKind.STRANDED, values) or _first(ValueKind.OTHER_DEVICE, values) or UNKNOWN


def _first(kind: ValueKind, values: Iterable[Value]) -> Value | None:
    return next((value for value in values if value.kind is kind), None)


def made_by(document: Document, call: ast.Call) -> Value | None:
    """The result of a factory, or None for any other call."""
    name = document.callee(call)
    if name not in torch_api.FACTORIES and name not in torch_api.LEGACY_DTYPES and name != "torch.from_numpy":
        return None
    may_be_placed = any(nodes.keyword(call, keyword) for keyword in ("device", "out", None))
    if may_be_placed or not _has_dimension(name, call):
        return TENSOR
    return Value(ValueKind.STRANDED, call)


def _has_dimension(factory: str, call: ast.Call) -> bool:
    """Whether the call surely makes more than a scalar. A scalar on the CPU may meet any device."""
    positional = call.args[-1:] if factory == "torch.randint" else call.args
    given = nodes.keyword(call, "size") or next(iter(positional), None)
    if isinstance(given, ast.List | ast.Tuple):
        return bool(given.elts)
    if isinstance(given, ast.Constant) and given.value == 0 and factory not in torch_api.RANGE_FACTORIES:
        return False  # a placeholder for "nothing", which other code tests for
    if factory in torch_api.LEGACY_DTYPES:  # given a tensor, these do not make a new one
        return len(call.args) > 1 or isinstance(given, ast.Constant | ast.ListComp)
    if factory in torch_api.DATA_FACTORIES:
        return isinstance(given, ast.ListComp)
    return given is not None


def annotated_tensors(function: Function) -> dict[str, Value]:
    """The parameters of any function that are annotated as tensors. Their devices are not known."""
    parameters = nodes.parameters(function)
    return {parameter.arg: TENSOR for parameter in parameters if _is_tensor_annotation(parameter.annotation)}


def inputs(document: Document, forward: Function) -> dict[str, Value]:
    """The parameters of `forward` that hold tensors which are wherever the model is."""
    tensors = torch_api.used_as_tensors(nodes.own_nodes(forward))
    sizes = _used_as_sizes(document, forward)
    found = {}
    for position, parameter in enumerate(nodes.parameters(forward)):
        name = parameter.arg
        if parameter.annotation:
            is_tensor = _is_tensor_annotation(parameter.annotation)
        elif vocabulary.holds_quantity(name):
            is_tensor = False
        else:
            is_tensor = name in tensors or (position == 0 and name not in sizes)
        # An annotation says that it is a tensor, but not where: `lengths: Tensor` rightly stays on the CPU.
        if is_tensor and not vocabulary.holds_sizes_or_indices(name):
            found[name] = PLACED
    return found


def _used_as_sizes(document: Document, function: Function) -> set[str]:
    """`n`, for a function that has `torch.zeros(n)` or `range(n)`."""
    sizes: set[str] = set()
    for node in nodes.own_nodes(function):
        if not isinstance(node, ast.Call):
            continue
        if document.callee(node) in torch_api.FACTORIES or nodes.dotted(node.func) == "range":
            sizes.update(map(nodes.dotted, node.args))
    return sizes


def _is_tensor_annotation(annotation: ast.expr | None) -> bool:
    return annotation is not None and bool(_TENSOR_ANNOTATION.fullmatch(ast.unparse(annotation).strip("'")))
