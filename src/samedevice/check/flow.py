"""Following values through statements and through calls within the file."""

import ast
import re

from samedevice.check import values
from samedevice.check.attributes import PLAIN_CONTAINERS, ModuleAttributes
from samedevice.check.checked_file import CheckedFile
from samedevice.check.expressions import Evaluator
from samedevice.check.values import UNKNOWN, Value
from samedevice.syntax import nodes, torch_api
from samedevice.syntax.document import Function
from samedevice.syntax.gpu_conditions import asks_about_hardware

_MAX_CALL_DEPTH = 4
_LEAVING = (ast.Return, ast.Raise, ast.Continue, ast.Break)
_SETS_DEFAULT_DEVICE = re.compile(r"set_default_(device|tensor_type)|with\s+(\w+\.)?device\b")
# Any other decorator may move a function's arguments or its result.
_HARMLESS_DECORATORS = {"staticmethod", "classmethod", "no_grad", "inference_mode", "lru_cache", "cache"}


def follow(file: CheckedFile) -> None:
    """Flag the meetings of devices, starting from the top of the file and from every function.

    A module's `forward` starts with its inputs on the GPU.
    """
    if not _is_worth_following(file):
        return
    document, flow = file.document, _FileFlow(file)
    flow.run(document.tree, {}, None)
    functions: list[Function] = [*document.all(ast.FunctionDef), *document.all(ast.AsyncFunctionDef)]
    for function in functions:
        owner = document.class_of(function)
        names = values.annotated_tensors(function)
        if owner and file.classes.is_module(owner):
            if function.name == "__init__":
                flow.construct(owner)
                continue
            if function.name == "forward":
                names |= values.inputs(document, function)
        flow.run(function, names, owner)


def _is_worth_following(file: CheckedFile) -> bool:
    """Whether the file drops a move, or makes anything that could be stranded. Most files do neither."""
    document = file.document
    for call in document.all(ast.Call):
        parent = document.parents[call]
        if isinstance(parent, ast.Expr) and torch_api.is_move(call):
            return True
        made = values.made_by(document, call)
        if made and made.is_stranded_tensor and not file.classes.is_weight(parent):
            return True
    for owner in document.all(ast.ClassDef):
        for stored in file.classes.stores(owner).values():
            if any(isinstance(value, PLAIN_CONTAINERS) for value in stored):
                return True
    return False


class _FileFlow:
    """Runs a file's functions on what is known of their arguments, and remembers the results."""

    def __init__(self, file: CheckedFile) -> None:
        self.file = file
        self.sets_default_device = bool(_SETS_DEFAULT_DEVICE.search(file.document.text))
        self._functions = {node.name: node for node in file.document.tree.body if isinstance(node, Function)}
        self._attributes: dict[ast.ClassDef, dict[str, Value]] = {}
        self._constructed: dict[ast.ClassDef, dict[str, Value]] = {}
        self._results: dict[object, Value] = {}
        self._depth = 0

    def construct(self, owner: ast.ClassDef) -> dict[str, Value]:
        """What `__init__` assigns to `self`. It runs before the module is moved."""
        if owner not in self._constructed:
            self._constructed[owner] = {}
            for ancestor in reversed(self.file.classes.lineage(owner)):
                if initializer := self.file.classes.method(ancestor, "__init__"):
                    _FunctionRun(self, {}, None, self._constructed[owner]).block(initializer.body)
        return self._constructed[owner]

    def attributes(self, owner: ast.ClassDef) -> dict[str, Value]:
        """What is known of the attributes of `self` in a method, which runs after the module has moved."""
        if not self.file.classes.is_module(owner):
            return {}
        if owner not in self._attributes:
            attributes = ModuleAttributes(self.file, owner)
            self._attributes[owner] = attributes.after_move(lambda: self.construct(owner))
        return self._attributes[owner]

    def run(self, scope: Function | ast.Module, names: dict[str, Value], owner: ast.ClassDef | None) -> Value:
        """Go through a function with these values for its parameters, and give what it returns."""
        key = (scope, owner, frozenset(names.items()))
        if key not in self._results and self._depth < _MAX_CALL_DEPTH:
            self._results[key] = UNKNOWN  # for recursive calls
            self._depth += 1
            run = _FunctionRun(self, names, owner, {})
            run.block(scope.body)
            self._depth -= 1
            self._results[key] = values.either(run.returned) if run.returned else UNKNOWN
        return self._results.get(key, UNKNOWN)

    def call(self, call: ast.Call, given: dict[ast.expr, Value], owner: ast.ClassDef | None) -> Value:
        """The result of calling a function of this file, or a method of `owner`."""
        method_name = nodes.own_attribute(call.func)
        if method_name and owner:
            function = self.file.classes.method(owner, method_name)
        else:
            function, owner = self._functions.get(nodes.dotted(call.func)), None
        if function is None or set(map(nodes.called_name, function.decorator_list)) - _HARMLESS_DECORATORS:
            return UNKNOWN
        passed = {name: given.get(node, UNKNOWN) for name, node in nodes.passed(function, call).items()}
        return self.run(function, {name: value for name, value in passed.items() if value != UNKNOWN}, owner)


class _FunctionRun:
    """One pass through a function's statements. What it assigns to `self` is put in `stored`."""

    def __init__(
        self, flow: _FileFlow, names: dict[str, Value], owner: ast.ClassDef | None, stored: dict[str, Value]
    ) -> None:
        self.returned: list[Value] = []
        self._flow, self._owner, self._stored = flow, owner, stored
        attributes = flow.attributes(owner) if owner else stored
        self._evaluator = Evaluator(flow.file, dict(names), attributes, self._follow_call)
        self._evaluator.silent = flow.sets_default_device

    def block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _follow_call(self, call: ast.Call, given: dict[ast.expr, Value]) -> Value:
        return UNKNOWN if self._evaluator.silent else self._flow.call(call, given, self._owner)

    def _statement(self, node: ast.stmt) -> None:
        evaluator = self._evaluator
        match node:
            case ast.Assign() | ast.AnnAssign():
                # Every value is worked out before any target is bound, as in `a, b = b, a`.
                pairs = [(target, evaluator.value(source)) for target, source in nodes.assigned(node)]
                for target, value in pairs:
                    evaluator.bind(target, value)
                    if name := nodes.own_attribute(target):
                        self._stored[name] = value
            case ast.AugAssign(target=target, value=source):
                evaluator.bind(target, evaluator.binary(source, target, source))
            case ast.Expr(value=source) | ast.Assert(test=source):
                evaluator.value(source)
            case ast.Return(value=source):
                value = evaluator.value(source) if source else UNKNOWN
                self.returned.append(UNKNOWN if evaluator.silent else value)
            case ast.If(test=test):
                evaluator.value(test)
                self._branches([node.body, node.orelse], by_device=asks_about_hardware(test))
            case ast.For() | ast.AsyncFor():
                evaluator.iterate(node.target, node.iter)
                self._branches([node.body, node.orelse])
            case ast.While():
                self._branches([node.body, node.orelse])
            case ast.With() | ast.AsyncWith():
                for item in node.items:
                    if item.optional_vars:
                        evaluator.bind(item.optional_vars, UNKNOWN)
                self.block(node.body)
            case ast.Try():
                self._branches([node.body + node.orelse, *(handler.body for handler in node.handlers)])
                self.block(node.finalbody)
            case ast.Match():
                self._branches(
                    [case.body for case in node.cases], by_device=asks_about_hardware(node.subject)
                )

    def _branches(self, blocks: list[list[ast.stmt]], *, by_device: bool = False) -> None:
        """Go through blocks of which one runs, and join what they leave in the names."""
        evaluator = self._evaluator
        names_before, was_silent = evaluator.names, evaluator.silent
        outcomes = []  # the names at the end of each block that carries on
        for block in blocks:
            evaluator.names, evaluator.silent = dict(names_before), was_silent or by_device
            self.block(block)
            if not (block and isinstance(block[-1], _LEAVING)):
                outcomes.append(evaluator.names)
        # After `if on_gpu: return ...`, the rest is as much chosen by device as the branch was.
        evaluator.silent = was_silent or (by_device and len(outcomes) < len(blocks))
        evaluator.names = dict(names_before)
        for name in {name for outcome in outcomes for name in outcome}:
            after = [outcome[name] for outcome in outcomes if name in outcome]
            evaluator.names[name] = _joined(names_before.get(name, UNKNOWN), after, by_device)


def _joined(before: Value, after: list[Value], by_device: bool) -> Value:
    """A name's value after branches that each left one of `after` in it."""
    if before.origin is not None and any(value.origin is None for value in after):
        return UNKNOWN  # the branch that replaced a stranded tensor may be the one that moves it
    if by_device and any(value != before for value in after):
        return UNKNOWN
    return values.either(after)
