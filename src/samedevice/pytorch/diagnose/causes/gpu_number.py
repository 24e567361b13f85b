"""Where a program writes the number of a missing GPU. A number has no origin, so this reads source."""

import ast
import re
from collections.abc import Iterator

from samedevice.findings.model import Place
from samedevice.pytorch.diagnose import syntax
from samedevice.pytorch.diagnose.causes.evidence import assigned_by
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.syntax import Node

_MAX_HOPS = 4


def find(failure: Failure) -> Place | None:
    users = [syntax.node_at(position) for position in failure.stack if position.user]
    if not failure.node:
        return None
    wanted = _asked_for(failure)
    for node in _definitions(failure.node, [each for each in users[:-1] if each], _MAX_HOPS):
        value = getattr(node.tree, "value", None)
        if (
            isinstance(node.tree, ast.Constant)
            and type(value) in (str, int)
            and _names_gpu(node, value, wanted)
        ):
            return node.place
    return None


def _asked_for(failure: Failure) -> set[str]:
    values = (
        [*failure.call.args, *failure.call.kwargs.values()]
        if failure.call
        else failure.frames[-1].live.f_locals.values()
    )
    texts = [str(value) for value in values if type(value).__name__ in ("device", "str", "int")]
    return {text.removeprefix("cuda:") for text in texts if re.fullmatch(r"(cuda:)?[1-9]\d*", text)}


def _names_gpu(node: Node, value: object, numbers: set[str]) -> bool:
    if type(value) is str:
        return bool(re.fullmatch(r"cuda:[1-9]\d*", value)) and (not numbers or value[5:] in numbers)
    statement = node.enclosing(ast.stmt)
    return str(value) in numbers and bool(statement and re.search("(?i)cuda|gpu|device|rank", statement.text))


def _definitions(node: Node, callers: list[Node], hops: int) -> Iterator[Node]:
    """The parts of an expression, and of those that gave its names their values."""
    tree = node.tree
    given = _device_arguments(tree) if isinstance(tree, ast.Call) and hops == _MAX_HOPS else [tree]
    parts = [part for each in given for part in ast.walk(each)]
    yield from map(node.child, parts)
    names = {syntax.last_name(part) for part in parts if isinstance(part, (ast.Name, ast.Attribute))} - {
        "torch",
        "cuda",
        "self",
    }
    for name in sorted(names) if hops else ():
        for source in _sources(name, node, callers):
            yield from _definitions(source, callers, hops - 1)


def _device_arguments(call: ast.Call) -> list[ast.expr]:
    named = [each.value for each in call.keywords if re.search("device|gpu|location", each.arg or "")]
    return named or [*call.args, *(each.value for each in call.keywords)]


def _sources(name: str, use: Node, callers: list[Node]) -> Iterator[Node]:
    """The expressions that may give a variable, attribute, parameter or command-line option its value."""
    for file in dict.fromkeys(each.file for each in (use, *callers)):
        for node in file.all((ast.Assign, ast.AnnAssign)):
            if node.tree.value and name in map(syntax.last_name, assigned_by(node)):
                yield node.child(node.tree.value)
        for call in file.all(ast.Call):
            option = call.tree.args[0] if call.tree.args else None
            is_option = (
                isinstance(option, ast.Constant) and str(option.value).lstrip("-").replace("-", "_") == name
            )
            yield from (
                call.child(k.value) for k in call.tree.keywords if k.arg == ("default" if is_option else name)
            )
    function = use.enclosing(syntax.FUNCTIONS)
    if function and name in (each.arg for each in ast.walk(function.tree.args) if isinstance(each, ast.arg)):
        yield function.child(function.tree.args)
        yield from (
            caller.child(each) for caller in callers[-1:] for each in getattr(caller.tree, "args", [])
        )
