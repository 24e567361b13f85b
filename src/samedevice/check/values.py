"""What is known of a value's device, and what a factory or an input starts as."""

import ast
import enum
import re
from collections.abc import Iterable
from dataclasses import dataclass

from samedevice.syntax import nodes, torch_api
from samedevice.syntax.document import Document, Function

_COUNT = re.compile(
    r"len|size|shape|num|count|^n$|^n_|step|epoch|idx|index|height|width|rate|scale|ratio|alpha"
)


class Kind(enum.Enum):
    UNKNOWN = enum.auto()
    TENSOR = enum.auto()  # on a device that is not known
    PLACED = enum.auto()  # wherever the model is
    STRANDED = enum.auto()  # a CPU tensor with at least one dimension, wherever the model is
    OTHER_DEVICE = enum.auto()  # a device that may not be the model's
    LAYER = enum.auto()  # a module with weights, wherever the model is
    STRANDED_LAYER = enum.auto()
    STRANDED_LAYERS = enum.auto()  # in a plain list or dict


@dataclass(frozen=True)
class Value:
    kind: Kind
    origin: ast.AST | None = None  # where something stranded was made
    attribute: str = ""  # the attribute of `self` that left it behind

    @property
    def is_tensor(self) -> bool:
        return self.kind in (Kind.TENSOR, Kind.PLACED, Kind.STRANDED)


UNKNOWN, TENSOR, PLACED, LAYER = map(Value, (Kind.UNKNOWN, Kind.TENSOR, Kind.PLACED, Kind.LAYER))


def first(kind: Kind, values: Iterable[Value]) -> Value | None:
    return next((value for value in values if value.kind is kind), None)


def either(values: list[Value]) -> Value:
    """The value after branches join. One branch that strands a tensor is enough for a bug."""
    if len(set(values)) == 1:
        return values[0]
    return first(Kind.STRANDED, values) or first(Kind.OTHER_DEVICE, values) or UNKNOWN


def made_by(document: Document, call: ast.Call) -> Value | None:
    """The result of a factory, or None for any other call."""
    name = document.callee(call)
    if name not in torch_api.FACTORIES and name not in torch_api.LEGACY_DTYPES and name != "torch.from_numpy":
        return None
    if any(nodes.keyword(call, each) for each in ("device", "out", None)) or not _has_dimension(name, call):
        return TENSOR
    return Value(Kind.STRANDED, call)


def _has_dimension(name: str, call: ast.Call) -> bool:
    given = nodes.keyword(call, "size") or next(
        iter(call.args[-1:] if name == "torch.randint" else call.args), None
    )
    if isinstance(given, ast.List | ast.Tuple):
        return bool(given.elts)
    if isinstance(given, ast.Constant) and given.value == 0 and name not in torch_api.RANGE_FACTORIES:
        return False  # a placeholder for "nothing", which other code tests for
    if name in torch_api.LEGACY_DTYPES:  # given a tensor, these do not make a new one
        return len(call.args) > 1 or isinstance(given, ast.Constant | ast.ListComp)
    if name in torch_api.DATA_FACTORIES:
        return isinstance(given, ast.ListComp)
    return given is not None


def inputs(document: Document, forward: Function) -> dict[str, Value]:
    """The parameters of `forward` that hold tensors, which are wherever the model is."""
    uses = list(nodes.own_nodes(forward))
    tensors = {
        nodes.dotted(node.value)
        for node in uses
        if isinstance(node, ast.Attribute) and node.attr in torch_api.TENSOR_ATTRIBUTES | {"size", "device"}
    }
    sizes = {
        nodes.dotted(each)
        for node in uses
        if isinstance(node, ast.Call)
        and (document.callee(node) in torch_api.FACTORIES or nodes.dotted(node.func) == "range")
        for each in node.args
    }
    found = {}
    for position, parameter in enumerate(nodes.parameters(forward)):
        name = parameter.arg
        if _COUNT.search(name):  # lengths and the like are often numbers, or are kept on the CPU
            continue
        if parameter.annotation:
            is_input = is_tensor_annotation(parameter.annotation)
        else:
            is_input = name in tensors or (position == 0 and name not in sizes)
        if is_input:
            found[name] = PLACED
    return found


def is_tensor_annotation(annotation: ast.expr | None) -> bool:
    text = ast.unparse(annotation).strip("'") if annotation else ""
    return bool(re.fullmatch(r"((\w+\.)?Optional\[)?(\w+\.)?\w*Tensor\]?( \| None)?", text))
