"""Small questions about syntax trees."""

import ast
from collections.abc import Iterator

from samedevice.syntax import vocabulary
from samedevice.syntax.document import Function


def dotted(node: ast.AST | None) -> str:
    """`a.b.c` for a chain of names, or else the empty string."""
    if isinstance(node, ast.Attribute) and (owner := dotted(node.value)):
        return f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def last_name(node: ast.AST | None) -> str:
    """`c` for `c` and for `a.b().c`."""
    return node.attr if isinstance(node, ast.Attribute) else dotted(node)


def called_name(node: ast.AST | None) -> str:
    """`c` for `c(...)` and `a.c(...)`, and for `c` and `a.c` too, as a decorator is written either way."""
    return last_name(node.func if isinstance(node, ast.Call) else node)


def names_in(node: ast.AST) -> set[str]:
    """Every name and chain of names within a node: `a`, `a.b` and `c` for `a.b + c`."""
    return {dotted(part) for part in ast.walk(node)} - {""}


def uses_of(name: str, scope: ast.AST) -> list[ast.Name]:
    """Each place within `scope` that reads, assigns or deletes a variable."""
    return [node for node in ast.walk(scope) if isinstance(node, ast.Name) and node.id == name]


def own_attribute(node: ast.AST | None) -> str:
    """`x` for `self.x`."""
    return node.attr if isinstance(node, ast.Attribute) and dotted(node.value) == "self" else ""


def method(node: ast.AST | None) -> str:
    """`f` for `x.f(...)`."""
    return node.func.attr if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else ""


def receiver(node: ast.AST) -> ast.expr:
    """`x` for `x.f(...)`."""
    assert isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    return node.func.value


def keyword(call: ast.Call, name: str | None) -> ast.expr | None:
    """The value of a keyword argument; with None, that of `**`."""
    return next((given.value for given in call.keywords if given.arg == name), None)


def arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(given.value for given in call.keywords)]


def is_memoised(function: ast.AST) -> bool:
    """Whether this is a function with a decorator that caches its results."""
    decorators = function.decorator_list if isinstance(function, Function) else []
    return any(vocabulary.caches_results(called_name(decorator)) for decorator in decorators)


def parameters(function: Function) -> list[ast.arg]:
    """The named parameters, without `self` or `cls`."""
    every = [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]
    return [parameter for parameter in every if parameter.arg not in ("self", "cls")]


def passed(function: Function, call: ast.Call) -> dict[str, ast.expr]:
    """What `call` passes for each parameter."""
    values = {given.arg: given.value for given in call.keywords if given.arg}
    for parameter, value in zip(parameters(function), call.args, strict=False):
        if isinstance(value, ast.Starred):
            break
        values[parameter.arg] = value
    return values


def unpacks_arguments(call: ast.Call) -> bool:
    """Whether a call has `*args` or `**kwargs`, and so may pass more than it shows."""
    return keyword(call, None) is not None or any(isinstance(given, ast.Starred) for given in call.args)


def own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a scope in source order, without the insides of the functions and classes it defines."""
    pending = list(ast.iter_child_nodes(scope))[::-1]
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, Function | ast.ClassDef):
            pending += list(ast.iter_child_nodes(node))[::-1]


def assigned(statement: ast.AST) -> list[tuple[ast.expr, ast.expr]]:
    """An assignment's targets, each with its value. `a, b = 1, 2` gives two pairs."""
    if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
        return []
    pairs: list[tuple[ast.expr, ast.expr]] = []
    value = statement.value
    for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
        if (
            isinstance(target, ast.Tuple)
            and isinstance(value, ast.Tuple)
            and len(target.elts) == len(value.elts)
        ):
            pairs += zip(target.elts, value.elts, strict=True)
        else:
            pairs.append((target, value))
    return pairs


def targets(statement: ast.AST) -> list[ast.expr]:
    """What an assignment binds, with the members of a tuple taken singly."""
    found = []
    for target, _ in assigned(statement):
        found += target.elts if isinstance(target, ast.Tuple) else [target]
    return found


def is_none(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def spread(node: ast.expr) -> list[ast.expr]:
    """`a` and `b` for `[a, b]` or `(a, b)`. Any other expression stands for itself."""
    return list(node.elts) if isinstance(node, ast.List | ast.Tuple) else [node]


def members(container: ast.expr) -> list[ast.expr]:
    """What a literal or a comprehension holds."""
    match container:
        case ast.List(elts=held) | ast.Tuple(elts=held) | ast.Dict(values=held):
            return list(held)
        case ast.ListComp(elt=member) | ast.GeneratorExp(elt=member) | ast.DictComp(value=member):
            return [member]
    return []
