"""Running one program of a kernel, by Triton's own walk of its syntax tree.

Triton's interpreter runs a kernel as Python, and so gives `and`, `min`, loop counters and constants other
meanings than they have on a GPU. Its code generator has the true ones. That is used here, with branches,
loops and calls taken rather than generated.
"""

import ast
import functools
import itertools
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import triton.language as tl
from triton._C.libtriton import ir
from triton.compiler import code_generator
from triton.runtime import jit

from samedevice.model.places import Place
from samedevice.pytorch.ecosystem.triton import combining, floats, releases
from samedevice.pytorch.ecosystem.triton.builder import Builder
from samedevice.runtime import stacks

_MOST_IDLE_ROUNDS = 100

_calls_made = 0
_unwrapped = tl.core._unwrap_if_constexpr


def calls_made() -> int:
    """How many calls all kernels have made so far, as a measure of work."""
    return _calls_made


def make_tuple(values: list[Any], fields: Any = None) -> Any:
    return tl.tuple(values, tl.tuple_type([value.type for value in values], fields))


def as_value(value: Any) -> Any:
    """What a kernel's function is given for a Python object."""
    if isinstance(value, tuple | tl.tuple):
        fields = value.type.fields if isinstance(value, tl.tuple) else getattr(value, "_fields", None)
        return make_tuple([as_value(item) for item in value], fields)
    return value if isinstance(value, tl.core.base_value | tl.constexpr) else tl.constexpr(value)


@dataclass(eq=False)
class FrontEnd:
    """The settings with which one kernel was compiled."""

    backend: Any
    options: Any
    functions: dict[Any, "_Function"] = field(default_factory=dict)

    @functools.cached_property
    def module_map(self) -> dict[str, Any]:
        return self.backend.get_module_map()

    def settings(self) -> dict[str, Any]:
        """They have a new native context. One that we kept would be reported as a leak when Python ends."""
        context = ir.context()
        ir.load_dialects(context)
        self.backend.load_dialects(context)
        return {
            "context": context,
            "options": self.options,
            "codegen_fns": self.backend.get_codegen_implementation(self.options),
            "module_map": self.module_map,
        }


class Walk:
    """The state of one launch. `most_rounds` cuts its loops short."""

    def __init__(self, front_end: FrontEnd, builder: Builder, most_rounds: int | None) -> None:
        self._front_end, self.builder, self.most_rounds = front_end, builder, most_rounds
        builder.module_map = front_end.module_map
        self.semantic = combining.Semantic(builder, self.call)
        self.calls: list[tuple[_Function, ast.Call]] = []  # that are running, outermost first

    def call(self, function: Any, values: list[Any]) -> Any:
        known = self._front_end.functions
        if function.fn not in known:
            known[function.fn] = _Function(function, self._front_end)
        return known[function.fn].run(self, values)

    def places(self) -> list[Place]:
        """Where each of the kernel's functions is, outermost first."""
        innermost = dict(self.calls)
        return [function.place_of(call) for function, call in innermost.items()]


class _Returned(BaseException):
    """Its argument is the function's result."""


class _Function(code_generator.CodeGenerator):
    lscope: dict[str, Any]
    local_defs: dict[str, Any]
    statically_implemented_functions = code_generator.CodeGenerator.statically_implemented_functions | {
        tl.static_print: lambda *_: None  # the front end has printed it
    }

    def __init__(self, function: Any, front_end: FrontEnd) -> None:
        releases.call_with_known(
            super().__init__,
            **front_end.settings(),
            prototype=None,
            gscope=function.get_capture_scope(),
            function_name=function.__name__,
            jit_fn=function,
            is_gluon=False,
            file_name=function.fn.__code__.co_filename,
            begin_line=_line_of_def(function),
        )
        del self.semantic, self.builder, self.module, self.context  # all native, and none is needed
        self._body = function.parse().body[0].body

    def run(self, walk: Walk, values: list[Any]) -> Any:
        self.walk, self.builder, self.semantic = walk, walk.builder, walk.semantic
        outer_scope, self.lscope = self.lscope, dict(zip(self.jit_fn.arg_names, values, strict=True))
        try:
            self.visit_compound_statement(self._body)
        except _Returned as returned:
            return returned.args[0]
        finally:
            self.lscope, self.local_defs = outer_scope, {}
        return tl.constexpr(None)

    def place_of(self, node: ast.Call) -> Place:
        return stacks.line_place(self.file_name, self.begin_line + node.lineno, self.jit_fn.__name__)

    def visit(self, node: Any) -> Any:
        return None if node is None else _visitor_for(type(node).__name__)(self, node)

    def visit_Call(self, node: ast.Call) -> Any:
        global _calls_made
        _calls_made += 1
        self.walk.calls.append((self, node))
        depth = len(self.walk.calls)
        result = super().visit_Call(node)
        del self.walk.calls[depth - 1 :]  # after an error it stays, to say where that was
        return result

    def visit_Assert(self, node: Any) -> Any:
        self.walk.calls.append((self, node))
        super().visit_Assert(node)
        self.walk.calls.pop()

    def call_JitFunction(self, fn: Any, args: list[Any], kwargs: dict[str, Any], **_context: Any) -> Any:
        bound = fn.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return self.walk.call(fn, [as_value(bound.arguments[name]) for name in fn.arg_names])

    def visit_Return(self, node: ast.Return) -> None:
        raise _Returned(as_value(self.visit(node.value)))

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        with warnings.catch_warnings():  # the front end has warned of `and` between blocks
            warnings.simplefilter("ignore")
            return super().visit_BoolOp(node)

    def visit_If(self, node: ast.If) -> None:
        self.visit_compound_statement(node.body if _holds(self.visit(node.test)) else node.orelse)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        condition = self.visit(node.test)
        value = self.visit(node.body if _holds(condition) else node.orelse)
        return self.semantic.to_tensor(value) if isinstance(condition, tl.tensor) else value

    def visit_While(self, node: ast.While) -> None:
        idle_rounds, state = 0, None
        for _ in itertools.islice(itertools.count(), self.walk.most_rounds):
            if not _holds(self.visit(node.test)):
                return
            self._run_round(node.body)
            earlier, state = state, self._state()
            idle_rounds = idle_rounds + 1 if state == earlier else 0
            if idle_rounds > _MOST_IDLE_ROUNDS:
                raise NotImplementedError("it waits for a program that has yet to run, and they run in turn")

    def _state(self) -> object:
        """Equal after two rounds of a loop only if the second has changed nothing."""
        tensors = [
            value
            for value in self.lscope.values()
            if isinstance(value, tl.tensor) and value.handle is not None
        ]
        return self.builder.changes_to_memory, [value.handle.data.tobytes() for value in tensors]

    def visit_For(self, node: Any) -> None:
        if self.visit(node.iter.func) is tl.static_range:
            super().visit_For(node)
            return
        for counter in itertools.islice(self._counters(node.iter), self.walk.most_rounds):
            self.lscope[node.target.id] = counter
            self._run_round(node.body)

    def _counters(self, call: ast.Call) -> Iterable[Any]:
        loop = tl.range(*map(self.visit, call.args), **dict(map(self.visit, call.keywords)))
        bounds = [self.semantic.to_tensor(each) for each in (loop.start, loop.end, loop.step)]
        dtype = functools.reduce(self.semantic.integer_promote_impl, [each.dtype for each in bounds])
        numbers = range(*(each.handle.data.item() for each in bounds))
        return (tl.tensor(floats.handle_of([number], dtype), dtype) for number in numbers)

    def _run_round(self, body: list[ast.stmt]) -> None:
        """What a loop's body defines lasts for one round, and so a constant may be defined in each."""
        outer = set(self.lscope)
        self.visit_compound_statement(body)
        for name in self.lscope.keys() - outer:
            del self.lscope[name]

    def _maybe_set_loc_to_name(self, *_named: Any) -> None:
        pass


@functools.cache
def _visitor_for(kind: str) -> Any:
    return getattr(_Function, f"visit_{kind}", _Function.generic_visit)


def _holds(condition: Any) -> bool:
    condition = _unwrapped(getattr(condition, "condition", condition))  # `tl.condition` wraps one
    if not isinstance(condition, tl.tensor):
        return bool(condition)
    values = floats.values_of(condition.handle)
    if values.size > 1 and values.any() != values.all():
        raise combining.Diverges
    return bool(values.all())


def _line_of_def(function: Any) -> int:
    return getattr(function, "def_file_line_number", None) or jit.get_jit_fn_file_line(function)[1]
