"""Whether the program expects an error, and so must get it."""

import ast
import re
from typing import Any

from samedevice.pytorch.diagnose import syntax
from samedevice.pytorch.diagnose.failure import Frame

_EXPECTING = re.compile(r"(?i)raises|^suppress$")
_GIVEN_A_FUNCTION = re.compile(r"(assert_?)?[Rr]aises")
_LEAVING = ("exit", "_exit", "quit", "abort", "fail")
_TRY = (ast.Try, getattr(ast, "TryStar", ast.Try))


def is_expected(error: BaseException, stack: list[Frame]) -> bool:
    in_users_call = any(frame.position.user for frame in stack)  # inside the innermost line of the user's
    for frame in reversed(stack):
        position = frame.position
        in_users_call = in_users_call and not position.user
        # Runners, shells and thread pools catch everything that the user's code raises, expecting nothing.
        if _frame_expects(error, frame, catch_all_counts=position.user or in_users_call):
            return True
    return False


def _frame_expects(error: BaseException, frame: Frame, catch_all_counts: bool) -> bool:
    code = frame.position.code
    if not frame.position.user and _GIVEN_A_FUNCTION.match(code.co_name):
        return True
    if not getattr(code, "co_exceptiontable", True):
        return False
    node = syntax.node_at(frame.position)
    if not node:  # without source, any handler of the user's may be for this
        return frame.position.user and bool(getattr(code, "co_exceptiontable", b""))
    for inner in node.ancestors():
        around = inner.parent.tree
        if isinstance(around, (*syntax.FUNCTIONS, ast.Lambda)):
            break
        if isinstance(around, _TRY) and inner.tree in around.body:
            handler = next((each for each in around.handlers if _matches(error, each.type, frame)), None)
            if handler and _survives(handler) and (catch_all_counts or not _catches_all(handler)):
                return True
        managers = around.items if isinstance(around, ast.With) and inner.tree in around.body else []
        if any(_manager_expects(error, item.context_expr, frame) for item in managers):
            return True
    return False


def _manager_expects(error: BaseException, manager: ast.expr, frame: Frame) -> bool:
    if isinstance(manager, ast.Call):
        kinds = manager.args if syntax.last_name(manager) == "suppress" else manager.args[:1]
        named = _EXPECTING.search(syntax.last_name(manager))
        return bool(named) and (not kinds or any(_matches(error, kind, frame) for kind in kinds))
    return bool(_EXPECTING.search(type(syntax.evaluate(manager, frame.live)).__name__))  # `with expectation:`


def _matches(error: BaseException, kinds: ast.expr | None, frame: Frame) -> bool:
    if kinds is None:
        return True
    if isinstance(kinds, ast.Tuple):
        return any(_matches(error, kind, frame) for kind in kinds.elts)
    value: Any = syntax.evaluate(kinds, frame.live)
    if value is syntax.UNKNOWN:
        return frame.position.user
    return any(kind in type(error).__mro__ for kind in (value if type(value) is tuple else [value]))


def _catches_all(handler: ast.ExceptHandler) -> bool:
    names = {syntax.last_name(each) for each in ast.walk(handler.type)} if handler.type else {"BaseException"}
    return bool(names & {"Exception", "BaseException"})


def _survives(handler: ast.ExceptHandler) -> bool:
    """False for a handler that only cleans up, or passes the error on."""
    if any(
        syntax.last_name(each) == "ExceptionWrapper" for each in ast.walk(handler)
    ) or _only_handles_memory(handler):
        return False
    if any(isinstance(each, (ast.Return, ast.Continue, ast.Break)) for each in ast.walk(handler)):
        return True
    return not _always_leaves(handler.body)


def _always_leaves(block: list[ast.stmt]) -> bool:
    match block[-1] if block else None:
        case ast.Raise():
            return True
        case ast.Expr(value=ast.Call() as call):
            return syntax.last_name(call) in _LEAVING
        case ast.If(body=body, orelse=orelse):
            return _always_leaves(body) and _always_leaves(orelse)
    return False


def _only_handles_memory(handler: ast.ExceptHandler) -> bool:
    """`except RuntimeError as e: if "out of memory" in str(e): ... else: raise`"""
    tests = [ast.unparse(each.test) for each in handler.body if isinstance(each, ast.If)]
    raises = any(isinstance(each, ast.Raise) for each in ast.walk(handler))
    return raises and bool(tests) and all("out of memory" in test.lower() for test in tests)
