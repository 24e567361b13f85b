"""Following a handler's verdict to the exit status: `return 1` in `main`, and then `sys.exit(main())`."""

import ast
from typing import NamedTuple

from samedevice.syntax import nodes
from samedevice.syntax.sites import Site

_FUNCTIONS_THAT_EXIT = ("exit", "_exit", "quit", "SystemExit")
_FUNCTIONS_THAT_SUM_UP = ("all", "any", "bool", "int", "len", "max", "min", "sum", "values")
_METHODS_THAT_COLLECT = ("add", "append")


class Consequences(NamedTuple):
    """What a verdict decides in one function."""

    exits: list[ast.Call]  # the calls that it makes end the process, or whose status it is
    is_returned: bool


def consequences(source: Site) -> Consequences:
    """`source` is a handler, whose verdict is what it returns or stores, or a call that returns a verdict."""
    trail = _Trail(source)
    steps = [node for node in nodes.own_nodes(source.scope) if isinstance(node, ast.stmt | ast.Call)]
    exits, is_returned = [], False
    for node in steps:
        match node:
            case ast.Return(value=value):
                is_returned = is_returned or trail.decides(node, [value] if value else [])
            case (
                ast.Assign(value=value)
                | ast.AugAssign(value=value)
                | ast.AnnAssign(value=ast.expr() as value)
            ):
                if trail.decides(node, [value]):
                    trail.add(node.targets if isinstance(node, ast.Assign) else [node.target])
            case ast.Call(func=ast.Attribute(value=container, attr=name)) if name in _METHODS_THAT_COLLECT:
                if trail.decides(node, node.args) or trail.is_guarded(node):
                    trail.add([container])
            case ast.Call() if nodes.called_name(node) in _FUNCTIONS_THAT_EXIT:
                if trail.decides(node, node.args) or trail.is_guarded(node):
                    exits.append(node)
    return Consequences(exits, is_returned)


class _Trail:
    """The variables that hold a verdict."""

    def __init__(self, source: Site) -> None:
        self._source = source
        self._variables: set[str] = set()
        self._handler = source.node if isinstance(source.node, ast.ExceptHandler) else None
        self._call = None if self._handler else source.node

    def add(self, targets: list[ast.expr]) -> None:
        for target in targets:
            for part in target.elts if isinstance(target, ast.Tuple) else [target]:
                if name := nodes.dotted(part.value if isinstance(part, ast.Subscript) else part):
                    self._variables.add(name)

    def decides(self, node: ast.AST, values: list[ast.expr]) -> bool:
        """Whether the values that `node` passes on are the verdict, or are chosen by it."""
        if any(map(self._carries, values)):
            return True
        return self.is_guarded(node) and not any(map(self._does_work, values))

    def is_guarded(self, node: ast.AST) -> bool:
        """Whether `node` is in the handler, or directly under an `if` that tests the verdict."""
        around = list(self._source.document.ancestors(node))
        condition = next((outer.test for outer in around if isinstance(outer, ast.If)), None)
        return self._handler in around or (condition is not None and self._carries(condition))

    def _carries(self, value: ast.AST) -> bool:
        """What another function makes of the verdict no longer counts as it."""
        if value is self._call or nodes.dotted(value) in self._variables:
            return True
        if isinstance(value, ast.Call) and nodes.called_name(value) not in _FUNCTIONS_THAT_SUM_UP:
            return False
        return any(map(self._carries, ast.iter_child_nodes(value)))

    def _does_work(self, value: ast.expr) -> bool:
        """A handler that calls something, other than with the error, is making do without the GPU."""
        calls = [part for part in ast.walk(value) if isinstance(part, ast.Call)]
        return bool(calls) and not (self._handler and self._handler.name in nodes.names_in(value))


def tells_which_error(call: Site) -> bool:
    """Whether an exit's status tests the caught error, as in `exit(3 if "x" in str(e) else 1)`."""
    handler = call.enclosing(ast.ExceptHandler)
    tests = [node for node in ast.walk(call.node) if isinstance(node, ast.Compare)]
    return handler is not None and any(handler.node.name in nodes.names_in(test) for test in tests)
