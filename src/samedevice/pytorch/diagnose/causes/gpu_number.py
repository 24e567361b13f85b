"""Where a program writes the number of a missing GPU. A number has no origin, so this reads source."""

import ast
import re
from collections.abc import Iterator

from samedevice.model.places import Place
from samedevice.pytorch.diagnose import syntax
from samedevice.pytorch.diagnose.evidence import assigned_by
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.syntax import Node

_MAX_HOPS = 3
_NOT_FOLLOWED = {"torch", "cuda", "self"}


def find(failure: Failure) -> Place | None:
    """The literal that gives the number, or else the expression that makes a device's name from one."""
    if not failure.node:
        return None
    users = [syntax.node_at(position) for position in failure.stack if position.user]
    parts = list(_definitions(_device_arguments(failure.node), list(filter(None, users[:-1]))))
    numbers = _asked_for(failure)
    found = [part for part in parts if _names_gpu(part, numbers)] or list(filter(_formats_device, parts))
    return found[0].place if found else None


def _asked_for(failure: Failure) -> set[str]:
    call = failure.call
    values = [*call.args, *call.kwargs.values()] if call else failure.frames[-1].live.f_locals.values()
    texts = [str(value) for value in values if type(value).__name__ in ("device", "str", "int")]
    return {text.removeprefix("cuda:") for text in texts if re.fullmatch(r"(cuda:)?[1-9]\d*", text)}


def _names_gpu(node: Node, numbers: set[str]) -> bool:
    value = node.tree.value if isinstance(node.tree, ast.Constant) else None
    if type(value) is str:
        return bool(re.fullmatch(r"cuda:[1-9]\d*", value)) and (not numbers or value[5:] in numbers)
    statement = node.enclosing(ast.stmt) if type(value) is int and str(value) in numbers else None
    return bool(statement and re.search("(?i)cuda|gpu|device|rank", statement.text))


def _formats_device(node: Node) -> bool:
    return isinstance(node.tree, ast.Constant) and str(node.tree.value).startswith("cuda")


def _device_arguments(failing: Node) -> list[Node]:
    call = failing.tree
    if not isinstance(call, ast.Call):
        return [failing]
    named = [each.value for each in call.keywords if re.search("device|gpu|location", each.arg or "")]
    return list(map(failing.child, named or [*call.args, *(each.value for each in call.keywords)]))


def _definitions(nodes: list[Node], callers: list[Node]) -> Iterator[Node]:
    """The parts of some expressions, then of those that gave their names their values, and so on."""
    followed = set(_NOT_FOLLOWED)
    for _ in range(_MAX_HOPS + 1):
        parts = [node.child(part) for node in nodes for part in ast.walk(node.tree)]
        yield from parts
        uses = {syntax.last_name(part.tree): part for part in parts}
        nodes = [
            each
            for name, use in uses.items()
            if name not in followed
            for each in _sources(name, use, callers)
        ]
        followed.update(uses)


def _sources(name: str, use: Node, callers: list[Node]) -> Iterator[Node]:
    """The expressions that may give a variable, attribute, parameter or command-line option its value."""
    if not name:
        return
    for file in dict.fromkeys(each.file for each in (use, *callers)):
        for node in file.all((ast.Assign, ast.AnnAssign)):
            if node.tree.value and name in map(syntax.last_name, assigned_by(node)):
                yield node.child(node.tree.value)
        for call in file.all(ast.Call):
            keyword = "default" if _declares_option(call.tree, name) else name
            yield from (call.child(each.value) for each in call.tree.keywords if each.arg == keyword)
        for function in file.all(syntax.FUNCTIONS):
            if function.tree.name == name:
                yield from map(function.child, function.tree.body)
    owner = use.enclosing(syntax.FUNCTIONS)
    if owner and name in (each.arg for each in ast.walk(owner.tree.args) if isinstance(each, ast.arg)):
        yield owner.child(owner.tree.args)
        for caller in callers[-1:]:
            yield from map(caller.child, getattr(caller.tree, "args", []))


def _declares_option(call: ast.Call, name: str) -> bool:
    flags = [str(each.value) for each in call.args if isinstance(each, ast.Constant)]
    return name in (flag.lstrip("-").replace("-", "_") for flag in flags)
