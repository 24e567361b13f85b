"""Following values through statements and through calls within the file."""

import ast
import re

from samedevice.check import values
from samedevice.check.attributes import PLAIN_CONTAINERS, Attributes
from samedevice.check.expressions import Expressions
from samedevice.check.subject import Subject, depends_on_device
from samedevice.check.values import TENSOR, UNKNOWN, Value
from samedevice.syntax import nodes, torch_api
from samedevice.syntax.document import Function

_MAX_CALL_DEPTH = 4
_LEAVING = (ast.Return, ast.Raise, ast.Continue, ast.Break)
_SETS_DEFAULT_DEVICE = re.compile(r"set_default_(device|tensor_type)|with\s+(\w+\.)?device\b")
_HARMLESS_DECORATORS = {"staticmethod", "classmethod", "no_grad", "inference_mode", "lru_cache", "cache"}


def follow(subject: Subject) -> None:
    """Start from the top of the file and from every function; `forward` starts with its inputs on the GPU."""
    if not _is_worth_following(subject):
        return
    flow = _Flow(subject)
    flow.run(subject.document.tree, {}, None)
    functions: list[Function] = [
        *subject.document.all(ast.FunctionDef),
        *subject.document.all(ast.AsyncFunctionDef),
    ]
    for function in functions:
        owner = subject.document.class_of(function)
        names = {
            p.arg: TENSOR for p in nodes.parameters(function) if values.is_tensor_annotation(p.annotation)
        }
        if owner and subject.classes.is_module(owner):
            if function.name == "__init__":
                flow.construct(owner)
                continue
            if function.name == "forward":
                names |= values.inputs(subject.document, function)
        flow.run(function, names, owner)


def _is_worth_following(subject: Subject) -> bool:
    """Most files make nothing that could be stranded, and drop no move."""
    document = subject.document
    for call in document.all(ast.Call):
        parent = document.parents[call]
        if isinstance(parent, ast.Expr) and torch_api.is_move(call):
            return True
        is_stranded = (values.made_by(document, call) or UNKNOWN).kind is values.Kind.STRANDED
        if is_stranded and not subject.classes.is_weight(parent):
            return True
    stores = (subject.classes.stores(each).values() for each in document.all(ast.ClassDef))
    return any(isinstance(value, PLAIN_CONTAINERS) for each in stores for held in each for value in held)


class _Flow:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.silent = bool(_SETS_DEFAULT_DEVICE.search(subject.document.text))
        self._functions = {
            node.name: node for node in subject.document.tree.body if isinstance(node, Function)
        }
        self._attributes: dict[ast.ClassDef, dict[str, Value]] = {}
        self._constructed: dict[ast.ClassDef, dict[str, Value]] = {}
        self._results: dict[object, Value] = {}
        self._depth = 0

    def construct(self, owner: ast.ClassDef) -> dict[str, Value]:
        """What `__init__` assigns to `self`. It runs before the module is moved."""
        if owner not in self._constructed:
            self._constructed[owner] = {}
            for ancestor in reversed(self.subject.classes.lineage(owner)):
                if initializer := self.subject.classes.method(ancestor, "__init__"):
                    _Body(self, {}, None, self._constructed[owner]).block(initializer.body)
        return self._constructed[owner]

    def attributes(self, owner: ast.ClassDef | None) -> dict[str, Value]:
        if owner is None or not self.subject.classes.is_module(owner):
            return {}
        if owner not in self._attributes:
            self._attributes[owner] = Attributes(self.subject, owner).after_move(
                lambda: self.construct(owner)
            )
        return self._attributes[owner]

    def run(self, scope: Function | ast.Module, names: dict[str, Value], owner: ast.ClassDef | None) -> Value:
        key = (scope, owner, frozenset(names.items()))
        if key not in self._results and self._depth < _MAX_CALL_DEPTH:
            self._results[key] = UNKNOWN  # for recursive calls
            self._depth += 1
            body = _Body(self, names, owner, {})
            body.block(scope.body)
            self._depth -= 1
            self._results[key] = values.either(body.returned) if body.returned else UNKNOWN
        return self._results.get(key, UNKNOWN)

    def call(self, call: ast.Call, given: dict[ast.expr, Value], owner: ast.ClassDef | None) -> Value:
        function = self._functions.get(nodes.dotted(call.func))
        if name := nodes.own_attribute(call.func):
            function = self.subject.classes.method(owner, name) if owner else None
        if function is None:
            return UNKNOWN
        decorators = {nodes.last_name(getattr(each, "func", each)) for each in function.decorator_list}
        if decorators - _HARMLESS_DECORATORS:
            return UNKNOWN
        passed = {key: given.get(node, UNKNOWN) for key, node in nodes.passed(function, call).items()}
        return self.run(function, {k: v for k, v in passed.items() if v != UNKNOWN}, owner if name else None)


class _Body:
    def __init__(
        self, flow: _Flow, names: dict[str, Value], owner: ast.ClassDef | None, stored: dict[str, Value]
    ) -> None:
        self.returned: list[Value] = []
        self._stored = stored
        self._code = Expressions(
            flow.subject,
            dict(names),
            flow.attributes(owner) if owner else stored,
            lambda call, given: UNKNOWN if self._code.silent else flow.call(call, given, owner),
        )
        self._code.silent = flow.silent

    def block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        code = self._code
        match node:
            case ast.Assign() | ast.AnnAssign():
                for target, value in [(each, code.value(source)) for each, source in nodes.assigned(node)]:
                    code.bind(target, value)
                    if name := nodes.own_attribute(target):
                        self._stored[name] = value
            case ast.AugAssign(target=target, value=source):
                code.bind(
                    target, code.combine(source, [(target, code.value(target)), (source, code.value(source))])
                )
            case ast.Expr(value=source) | ast.Assert(test=source):
                code.value(source)
            case ast.Return(value=source):
                value = code.value(source) if source else UNKNOWN
                self.returned.append(UNKNOWN if code.silent else value)
            case ast.If(test=test):
                code.value(test)
                self._branches([node.body, node.orelse], by_device=depends_on_device(test))
            case ast.For() | ast.AsyncFor() | ast.While():
                if not isinstance(node, ast.While):
                    code.iterate(node.target, node.iter)
                self._branches([node.body, node.orelse])
            case ast.With() | ast.AsyncWith():
                for item in node.items:
                    if item.optional_vars:
                        code.bind(item.optional_vars, UNKNOWN)
                self.block(node.body)
            case ast.Try():
                self._branches([node.body + node.orelse, *(each.body for each in node.handlers)])
                self.block(node.finalbody)
            case ast.Match():
                self._branches([each.body for each in node.cases], by_device=depends_on_device(node.subject))

    def _branches(self, blocks: list[list[ast.stmt]], *, by_device: bool = False) -> None:
        code, before, was_silent = self._code, self._code.names, self._code.silent
        outcomes = []
        for block in blocks:
            code.names, code.silent = dict(before), was_silent or by_device
            self.block(block)
            if not (block and isinstance(block[-1], _LEAVING)):
                outcomes.append(code.names)
        # After `if on_gpu: return ...`, the rest is as much chosen by device as the branch was.
        code.names, code.silent = dict(before), was_silent or (by_device and len(outcomes) < len(blocks))
        for name in {name for outcome in outcomes for name in outcome}:
            seen = [outcome[name] for outcome in outcomes if name in outcome]
            old = before.get(name, UNKNOWN)
            # A branch that replaces a stranded tensor may be the one that moves it.
            rescued = old.origin is not None and any(value.origin is None for value in seen)
            unsure = rescued or (by_device and any(value != old for value in seen))
            code.names[name] = UNKNOWN if unsure else values.either(seen)
