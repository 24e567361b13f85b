"""Which attributes of a module `.to(device)` takes along, and which it leaves behind."""

import ast
from collections.abc import Callable

from samedevice.check.subject import Subject, depends_on_device
from samedevice.check.values import LAYER, PLACED, Kind, Value
from samedevice.syntax import nodes

PLAIN_CONTAINERS = (ast.List, ast.Tuple, ast.Dict, ast.ListComp, ast.DictComp)
_MOVING_HOOKS = {"to", "cuda", "_apply", "__setattr__"}
_FILLING = ("append", "extend", "insert")


class Attributes:
    def __init__(self, subject: Subject, owner: ast.ClassDef) -> None:
        self._document, self._classes, self._owner = subject.document, subject.classes, owner
        self._family = subject.classes.family(owner)

    def after_move(self, construct: Callable[[], dict[str, Value]]) -> dict[str, Value]:
        """What is known of each attribute. `construct` gives the values that `__init__` assigns."""
        known, undecided = {}, {}
        for name, values in self._classes.stores(self._owner).items():
            if all(map(self._classes.is_weight, values)):
                known[name] = PLACED
            elif all(map(self._classes.makes_weights, values)):
                known[name] = LAYER
            elif len(values) == 1:
                undecided[name] = values[0]
        members = {getattr(member, "name", "") for each in self._family for member in each.body}
        if not undecided or members & _MOVING_HOOKS:
            return known
        constructed = construct()
        for name, value in undecided.items():
            if name in constructed and constructed[name].kind is Kind.STRANDED and self._stays_put(name):
                known[name] = Value(Kind.STRANDED, self._document.statement_of(value), name)
            elif name in constructed and self._holds_unregistered_layers(name, value):
                known[name] = Value(Kind.STRANDED_LAYERS, self._document.statement_of(value), name)
        return known

    def _mentions(self, name: str) -> list[ast.Attribute]:
        """Every `x.name` that may be this attribute."""
        return [
            node
            for node in self._document.all(ast.Attribute)
            if node.attr == name
            and (not nodes.own_attribute(node) or self._document.class_of(node) in self._family)
        ]

    def _stays_put(self, name: str) -> bool:
        mentions = self._mentions(name)
        writes = [each for each in mentions if not isinstance(each.ctx, ast.Load)]
        writes = [each for each in writes if not isinstance(self._document.parents[each], ast.AugAssign)]
        through_data = any(nodes.last_name(self._document.parents[each]) == "data" for each in mentions)
        by_name = any(
            node.value == name and not isinstance(self._document.parents[node], ast.Dict | ast.Subscript)
            for node in self._document.all(ast.Constant)
        )
        branches = (
            each for write in writes for each in self._document.ancestors(write) if isinstance(each, ast.If)
        )
        chosen = any(depends_on_device(branch.test) for branch in branches)
        return len(writes) == 1 and not (through_data or by_name or chosen)

    def _holds_unregistered_layers(self, name: str, value: ast.expr) -> bool:
        if not isinstance(value, PLAIN_CONTAINERS):
            return False
        members = nodes.members(value)
        for mention in self._mentions(name):
            parent = self._document.parents[mention]
            outer = self._document.parents.get(parent)
            if nodes.method(outer) in _FILLING and isinstance(outer, ast.Call):
                members += [each for argument in outer.args for each in (argument, *nodes.members(argument))]
            elif isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Store):
                members += [each for _, each in nodes.assigned(self._document.statement_of(parent))]
            elif isinstance(mention.ctx, ast.Load) and self._may_register_or_move(mention):
                return False
        return any(map(self._classes.makes_weights, members)) and self._stays_put(name)

    def _may_register_or_move(self, mention: ast.Attribute) -> bool:
        function = self._document.function_of(mention)
        if not nodes.own_attribute(mention) or (function and function.name == "__init__"):
            statement = self._document.statement_of(mention)
            if isinstance(statement, ast.For) or not isinstance(
                self._document.parents[mention], ast.Subscript
            ):
                return True
        called = {
            nodes.last_name(n.func)
            for n in ast.walk(self._document.statement_of(mention))
            if isinstance(n, ast.Call)
        }
        return bool(
            called & {"to", "cuda", "cpu", "add_module", "setattr", "ModuleList", "ModuleDict", "Sequential"}
        )
