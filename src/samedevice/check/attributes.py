"""Which attributes of a module `.to(device)` takes along, and which it leaves behind."""

import ast
from collections.abc import Callable

from samedevice.check.checked_file import CheckedFile
from samedevice.check.values import LAYER, PLACED, Value, ValueKind
from samedevice.syntax import nodes
from samedevice.syntax.gpu_conditions import asks_about_hardware

PLAIN_CONTAINERS = (ast.List, ast.Tuple, ast.Dict, ast.ListComp, ast.DictComp)

# A class that defines one of these may move its plain attributes by itself.
_MOVING_HOOKS = {"to", "cuda", "_apply", "__setattr__"}
_FILLING = ("append", "extend", "insert")
_REGISTERING_OR_MOVING = {
    "to",
    "cuda",
    "cpu",
    "add_module",
    "setattr",
    "ModuleList",
    "ModuleDict",
    "Sequential",
}


class ModuleAttributes:
    """The attributes of one module class."""

    def __init__(self, file: CheckedFile, owner: ast.ClassDef) -> None:
        self._document, self._classes, self._owner = file.document, file.classes, owner
        self._family = file.classes.family(owner)

    def after_move(self, construct: Callable[[], dict[str, Value]]) -> dict[str, Value]:
        """What is known of each attribute once the module has moved.

        `construct` gives the values that `__init__` assigns. It is costly, and so is called only if needed.
        """
        known, undecided = {}, {}
        for name, values in self._classes.stores(self._owner).items():
            if all(map(self._classes.is_weight, values)):
                known[name] = PLACED
            elif all(map(self._classes.makes_weights, values)):
                known[name] = LAYER
            elif len(values) == 1:
                undecided[name] = values[0]
        if not undecided or self._has_moving_hook():
            return known
        constructed = construct()
        for name, value in undecided.items():
            if name not in constructed:
                continue
            if constructed[name].is_stranded_tensor and self._stays_put(name):
                known[name] = Value(ValueKind.STRANDED, self._document.statement_of(value), name)
            elif self._holds_unregistered_layers(name, value):
                known[name] = Value(ValueKind.STRANDED_LAYERS, self._document.statement_of(value), name)
        return known

    def _has_moving_hook(self) -> bool:
        members = (member for relative in self._family for member in relative.body)
        return any(getattr(member, "name", "") in _MOVING_HOOKS for member in members)

    def _mentions(self, name: str) -> list[ast.Attribute]:
        """Every `x.name` that may be this attribute."""
        return [
            node
            for node in self._document.all(ast.Attribute)
            if node.attr == name
            and (not nodes.own_attribute(node) or self._document.class_of(node) in self._family)
        ]

    def _stays_put(self, name: str) -> bool:
        """Whether the attribute is assigned once, on any hardware, and nothing in the file can replace it."""
        parents, mentions = self._document.parents, self._mentions(name)
        writes = [
            mention
            for mention in mentions
            if not isinstance(mention.ctx, ast.Load) and not isinstance(parents[mention], ast.AugAssign)
        ]
        if len(writes) != 1:
            return False
        branches = (outer for outer in self._document.ancestors(writes[0]) if isinstance(outer, ast.If))
        is_chosen_by_device = any(asks_about_hardware(branch.test) for branch in branches)
        is_set_through_data = any(nodes.last_name(parents[mention]) == "data" for mention in mentions)
        is_named_in_string = any(  # as for `setattr`
            constant.value == name and not isinstance(parents[constant], ast.Dict | ast.Subscript)
            for constant in self._document.all(ast.Constant)
        )
        return not (is_chosen_by_device or is_set_through_data or is_named_in_string)

    def _holds_unregistered_layers(self, name: str, value: ast.expr) -> bool:
        """Whether the attribute is a plain container with a layer that nothing else registers or moves."""
        if not isinstance(value, PLAIN_CONTAINERS):
            return False
        members = nodes.members(value)
        for mention in self._mentions(name):
            parent = self._document.parents[mention]
            call = self._document.parents.get(parent)
            if isinstance(call, ast.Call) and nodes.method(call) in _FILLING:
                for argument in call.args:
                    members += [argument, *nodes.members(argument)]
            elif isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Store):
                members += [stored for _, stored in nodes.assigned(self._document.statement_of(parent))]
            elif isinstance(mention.ctx, ast.Load) and self._may_register_or_move(mention):
                return False
        return any(map(self._classes.makes_weights, members)) and self._stays_put(name)

    def _may_register_or_move(self, mention: ast.Attribute) -> bool:
        """Whether this use of a container may give its layers to a module, or move them."""
        function, statement = self._document.function_of(mention), self._document.statement_of(mention)
        is_set_up = not nodes.own_attribute(mention) or (function is not None and function.name == "__init__")
        takes_one_member = isinstance(self._document.parents[mention], ast.Subscript)
        if is_set_up and (isinstance(statement, ast.For) or not takes_one_member):
            return True
        calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
        return any(nodes.called_name(call) in _REGISTERING_OR_MOVING for call in calls)
