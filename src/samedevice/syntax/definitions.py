"""Where a file gives a value to a name."""

import ast
from collections.abc import Iterator

from samedevice.syntax import nodes
from samedevice.syntax.document import Document


def values_given_to(name: str, document: Document) -> Iterator[ast.expr]:
    """The values that the file gives to anything called `name`, in any scope.

    That is a variable or attribute, a keyword argument, a dict's key, a parameter with a default, or a
    command-line option.
    """
    for node in document.parents:
        yield from (value for given_to, value in _bindings(node) if given_to == name and value)


def name_read_by(node: ast.AST) -> str:
    """`gpu` for each of `gpu`, `args.gpu` and `config["gpu"]`, or else the empty string."""
    match node:
        case ast.Subscript(slice=ast.Constant(value=str(key))):
            return key
    return nodes.last_name(node)


def _bindings(node: ast.AST) -> list[tuple[object, ast.expr | None]]:
    match node:
        case ast.keyword(arg=keyword, value=value):
            return [(keyword, value)]
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            return [(key.value, value) for key, value in pairs if isinstance(key, ast.Constant)]
        case ast.arguments():
            positional = zip(reversed(node.posonlyargs + node.args), reversed(node.defaults), strict=False)
            by_keyword = zip(node.kwonlyargs, node.kw_defaults, strict=True)
            return [(parameter.arg, default) for parameter, default in (*positional, *by_keyword)]
        case ast.Call(args=arguments) if default := nodes.keyword(node, "default"):  # argparse, click
            flags = [str(flag.value) for flag in arguments if isinstance(flag, ast.Constant)]
            return [(flag.lstrip("-").replace("-", "_"), default) for flag in flags]
    return [(nodes.last_name(target), value) for target, value in nodes.assigned(node)]
