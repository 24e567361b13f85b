"""The `try` and `with` statements by which a program shows that it expects an error."""

import ast
from collections.abc import Iterator

from samedevice.syntax import nodes, vocabulary
from samedevice.syntax.document import Function
from samedevice.syntax.sites import Site

_TRY = (ast.Try, getattr(ast, "TryStar", ast.Try))
_FUNCTIONS_THAT_LEAVE = ("exit", "_exit", "quit", "abort", "fail")


def handlers_around(site: Site, *, across_functions: bool = False) -> Iterator[list[ast.ExceptHandler]]:
    """The handlers of each `try` whose body holds the site, innermost first."""
    for block in _blocks_around(site, across_functions):
        if isinstance(block, _TRY):
            yield block.handlers


def managers_around(site: Site, *, across_functions: bool = False) -> Iterator[ast.expr]:
    """The context managers of each `with` whose body holds the site, innermost first."""
    for block in _blocks_around(site, across_functions):
        if isinstance(block, ast.With):
            yield from (item.context_expr for item in block.items)


def _blocks_around(site: Site, across_functions: bool) -> Iterator[ast.AST]:
    inner = site.node
    for outer in site.document.ancestors(site.node):
        if isinstance(outer, Function | ast.Lambda) and not across_functions:
            return
        if isinstance(outer, (*_TRY, ast.With)) and inner in outer.body:
            yield outer
        inner = outer


def expected_classes(manager: ast.expr) -> list[ast.expr] | None:
    """The classes given to a manager such as `pytest.raises(...)`, or None for any other manager."""
    name = nodes.called_name(manager)
    if not isinstance(manager, ast.Call) or not vocabulary.expects_error(name):
        return None
    return manager.args if name == "suppress" else manager.args[:1]


def catches_everything(handler: ast.ExceptHandler) -> bool:
    if handler.type is None:
        return True
    return any(nodes.last_name(part) in ("Exception", "BaseException") for part in ast.walk(handler.type))


def survives(handler: ast.ExceptHandler) -> bool:
    """Whether the program can carry on after this handler, which does more than clean up and leave."""
    parts = list(ast.walk(handler))
    # PyTorch's workers wrap an error in order to raise it in their parent.
    if any(nodes.last_name(part) == "ExceptionWrapper" for part in parts) or _only_handles_memory(handler):
        return False
    return _may_jump_out(handler) or not _always_leaves(handler.body)


def _may_jump_out(node: ast.AST, jumps: tuple[type, ...] = (ast.Return, ast.Continue, ast.Break)) -> bool:
    """A jump within a loop or a function of the handler's own stays in the handler."""
    if isinstance(node, Function):
        return False
    if isinstance(node, ast.For | ast.While):
        return any(_may_jump_out(part, (ast.Return,)) for part in node.body) or any(
            _may_jump_out(part, jumps) for part in node.orelse
        )
    return isinstance(node, jumps) or any(_may_jump_out(part, jumps) for part in ast.iter_child_nodes(node))


def _always_leaves(block: list[ast.stmt]) -> bool:
    match block[-1] if block else None:
        case ast.Raise():
            return True
        case ast.Expr(value=ast.Call() as call):
            return nodes.called_name(call) in _FUNCTIONS_THAT_LEAVE
        case ast.If(body=body, orelse=orelse):
            return _always_leaves(body) and _always_leaves(orelse)
        case ast.Try(finalbody=finalbody):
            return _always_leaves(finalbody)
    return False


def _only_handles_memory(handler: ast.ExceptHandler) -> bool:
    """Whether it has the form `except RuntimeError as e: if "out of memory" in str(e): ... else: raise`."""
    tests = [ast.unparse(statement.test) for statement in handler.body if isinstance(statement, ast.If)]
    raises = any(isinstance(part, ast.Raise) for part in ast.walk(handler))
    return raises and bool(tests) and all("out of memory" in test.lower() for test in tests)
