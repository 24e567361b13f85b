"""Writing a value as Python source that makes one like it."""

import ast
import dataclasses
import enum
import inspect
import sys
import textwrap
import weakref
from collections.abc import Iterable
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch

from samedevice.pytorch import gpu
from samedevice.pytorch.lift import provenance
from samedevice.pytorch.lift.classes import has_slots, is_projects_class
from samedevice.runtime import debug, source
from samedevice.runtime.objects import is_a, stored_attributes

# Where a device would be given. They become nothing among the arguments of a module, which is moved whole.
DEVICE_KEYWORD, MOVE = "\0device\0", "\0move\0"
UNKNOWN = "..."

_MOST_ELEMENTS = 16  # of a tensor that is written out
_MOST_ITEMS, _DEEPEST, _LONGEST = 32, 6, 1500

# For an object of the project's that no known call has made.
_REBUILD = """def rebuild(kind, attributes):
    made = object.__new__(kind)
    vars(made).update(attributes)
    return made"""


class Expression(NamedTuple):
    text: str
    preamble: tuple[str, ...]  # the imports and definitions that it needs


_known: dict[int, tuple["weakref.ref[Any]", Expression]] = {}  # by the ids of objects that test code built


def remember(value: Any, expression: Expression) -> None:
    if len(expression.text) <= _LONGEST and type(value).__weakrefoffset__:
        key, known = id(value), _known
        known[key] = (weakref.ref(value, lambda _: known.pop(key, None)), expression)


def is_known(value: Any) -> bool:
    return id(value) in _known


def on_cpu(text: str) -> str:
    return text.replace(DEVICE_KEYWORD, "").replace(MOVE, "")


def on_device(text: str) -> str:
    return text.replace(DEVICE_KEYWORD, ", device=device").replace(MOVE, ".to(device)")


class Writer:
    """Writes the values of one program, and collects what they need."""

    def __init__(self) -> None:
        self.preamble: dict[str, None] = {"import torch": None}
        self._depth = 0

    def value(self, value: Any) -> str:
        """`UNKNOWN` stands for whatever cannot be written."""
        self._depth += 1
        try:
            text = self._value(value) if self._depth <= _DEEPEST else UNKNOWN
        except Exception as error:
            debug.show_error(f"write a {type(value).__name__} as source", error)
            text = UNKNOWN
        self._depth -= 1
        in_eval_mode = (
            text != UNKNOWN and is_a(value, torch.nn.Module) and not vars(value).get("training", True)
        )
        return f"{text}.eval()" if in_eval_mode else text

    def imported(self, module: str, qualified_name: str) -> str:
        """A class or a function, by the shortest path that offers it."""
        if "<" in qualified_name or module not in sys.modules:
            return UNKNOWN
        name = qualified_name.partition(".")[0]
        target, parts = vars(sys.modules[module]).get(name), module.split(".")
        paths = (".".join(parts[:length]) for length in range(1, len(parts) + 1))
        module = next(
            (path for path in paths if getattr(sys.modules.get(path), "__dict__", {}).get(name) is target),
            module,
        )
        if parts[0] == "torch":
            return f"{module}.{qualified_name}"
        if module != "builtins":
            self.preamble[f"from {module} import {name}"] = None
        return qualified_name

    def _value(self, value: Any) -> str:
        kind = type(value)
        if known := _known.get(id(value)):
            self.preamble |= dict.fromkeys(known[1].preamble)
            return known[1].text
        if kind is float:
            return _number(value)
        if value is None or value is ... or kind in (bool, int, complex, str, bytes, slice, range):
            return repr(value)
        if kind in (torch.dtype, torch.Size):
            return repr(value)
        if kind is torch.device:
            return "device" if value.type == gpu.current().type else f'"{value}"'
        if is_a(value, torch.Tensor):
            return _tensor(value)
        if kind in (list, tuple, set, dict):
            return self._container(value)
        return self._named(value) or self._object(value)

    def _container(self, container: Any) -> str:
        if len(container) > _MOST_ITEMS:
            return UNKNOWN
        if type(container) is dict:
            pairs = (f"{self.value(key)}: {self.value(item)}" for key, item in container.items())
            return f"{{{', '.join(pairs)}}}"
        items = ", ".join(map(self.value, container))
        if type(container) is tuple:
            return f"({items},)" if len(container) == 1 else f"({items})"
        return f"[{items}]" if type(container) is list else f"set([{items}])"

    def _named(self, value: Any) -> str | None:
        """For what is known by its name: a function, a class, or a member of an enum."""
        if is_a(value, enum.Enum):
            return f"{self.value(type(value))}.{value.name}"
        if type(value) is MethodType:
            return f"{self.value(value.__self__)}.{value.__name__}"
        if type(value) is FunctionType and provenance.is_test_code(value.__code__.co_filename):
            return self._test_function(value)
        if inspect.isbuiltin(value):
            return self.imported(value.__module__ or "torch", value.__name__)
        if is_a(value, (type, FunctionType)):
            return self.imported(value.__module__, value.__qualname__)
        return None

    def _object(self, value: Any) -> str:
        kind, stored = type(value), stored_attributes(value)
        if kind.__module__ == "numpy":
            return self._array(value)
        if kind.__module__.startswith("torch.nn."):
            return self._layer(value)
        if is_a(value, tuple) and hasattr(kind, "_fields"):
            return self._construction(kind, zip(kind._fields, value, strict=True))
        if dataclasses.is_dataclass(kind):
            fields = [field.name for field in dataclasses.fields(kind) if field.init]
            return self._construction(kind, ((name, stored[name]) for name in fields))
        if kind.__module__.startswith(("torch.distributions", "types")):
            names = inspect.signature(kind).parameters if kind.__module__ != "types" else stored
            given = {name: stored.get(name, stored.get(name.removesuffix("ribution"))) for name in names}
            return self._construction(
                kind, [(name, item) for name, item in given.items() if item is not None]
            )
        if is_projects_class(kind) and not is_a(value, torch.nn.Module) and not has_slots(kind):
            return self._rebuilt(kind, stored)
        return UNKNOWN

    def _rebuilt(self, kind: type, stored: dict[str, Any]) -> str:
        attributes = self.value(stored)
        if attributes == UNKNOWN or len(attributes) > _LONGEST:
            return UNKNOWN
        self.preamble[_REBUILD] = None
        return f"rebuild({self.value(kind)}, {attributes})"

    def _construction(self, kind: type, arguments: Iterable[tuple[str, Any]]) -> str:
        written = ", ".join(f"{name}={self.value(value)}" for name, value in arguments)
        return f"{self.value(kind)}({written})"

    def _array(self, array: Any) -> str:
        self.preamble["import numpy"] = None
        if array.size <= _MOST_ELEMENTS:
            return (
                f"numpy.array({self.value(array.tolist())}, {str(array.dtype)!r})"
                if array.ndim
                else self.value(array.item())
            )
        values = f"numpy.linspace({array.min()}, {array.max()}, {array.size})"
        return f"{values}.astype({str(array.dtype)!r}).reshape({array.shape})"

    def _layer(self, layer: Any) -> str:
        name = self.value(type(layer))
        if type(layer) is torch.nn.Sequential:
            return f"{name}({on_cpu(', '.join(map(self.value, layer)))}){MOVE}"
        if type(layer) is torch.nn.ModuleList:
            return f"{name}({on_cpu(self.value(list(layer)))}){MOVE}"
        return UNKNOWN if layer._modules else f"{name}({layer.extra_repr()}){MOVE}"

    def _test_function(self, function: FunctionType) -> str:
        """Its own source, after what it captures."""
        code = function.__code__
        node = _definition(code)
        if node is None:
            return UNKNOWN
        captured = {
            name: function.__globals__[name] for name in code.co_names if name in function.__globals__
        }
        captured |= {
            name: cell.cell_contents
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
        }
        used = {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
        for name, value in captured.items():
            if is_a(value, ModuleType):
                self.preamble[
                    f"import {name}" if value.__name__ == name else f"import {value.__name__} as {name}"
                ] = None
            elif name in used and value is not function and (text := self.value(value)) != name:
                self.preamble[f"{name} = {text}"] = None
        if isinstance(node, ast.Lambda):
            return f"({ast.unparse(node)})"
        self.preamble[textwrap.dedent(ast.unparse(node))] = None
        return code.co_name


def _definition(code: CodeType) -> ast.Lambda | ast.FunctionDef | None:
    """None also where one line has several."""
    document = source.document_of(code.co_filename)
    kind: Any = ast.Lambda if code.co_name == "<lambda>" else ast.FunctionDef
    found = [node for node in document.all(kind) if node.lineno == code.co_firstlineno]
    return found[0] if len(found) == 1 else None


def _number(number: float) -> str:
    return repr(number) if number - number == 0 else f'float("{number}")'


def _tensor(tensor: Any) -> str:
    """Its own values if it is small, and otherwise random ones of the same range."""
    if tensor.layout is not torch.strided:
        return f"{_tensor(tensor.detach().to_dense())}.to_sparse(layout={tensor.layout})"
    values, shape = tensor.detach(), tuple(tensor.shape)
    dtype = "" if tensor.dtype in (torch.float32, torch.int64, torch.bool) else f", dtype={tensor.dtype}"
    if 0 < values.numel() <= _MOST_ELEMENTS and not values.is_complex():
        text = f"torch.tensor({_nested(values.tolist())}{dtype}{DEVICE_KEYWORD})"
    elif values.numel() == 0 or values.is_complex():
        text = f"torch.ones({shape}, dtype={tensor.dtype}{DEVICE_KEYWORD})"
    elif values.dtype is torch.bool:
        text = f"(torch.rand({shape}{DEVICE_KEYWORD}) < {values.float().mean().item():.2g})"
    elif values.is_floating_point():
        finite = values[values.isfinite()]
        low, high = (_nested(bound.item()) for bound in finite.aminmax()) if finite.numel() else ("0", "1")
        text = f"torch.empty({shape}{dtype}{DEVICE_KEYWORD}).uniform_({low}, {high})"
    else:
        text = (
            f"torch.randint({values.min().item()}, {values.max().item() + 1}, {shape}{dtype}{DEVICE_KEYWORD})"
        )
    return f"{text}.requires_grad_()" if tensor.requires_grad else text


def _nested(values: Any) -> str:
    if isinstance(values, list):
        return f"[{', '.join(map(_nested, values))}]"
    return _number(float(f"{values:.4g}")) if isinstance(values, float) else repr(values)
