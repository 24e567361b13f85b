"""Stacks that see through AutoGraph, and the user's lines in them."""

import ast
import linecache
import re
import sys
import threading
import traceback
from typing import Any, NamedTuple

from tensorflow.python.util import tf_stack

from samedevice.model import ownership
from samedevice.model.places import Place
from samedevice.runtime import stacks

Stack = Any  # frames like the one below, outermost first: a list, or a graph operator's `traceback`

_TENSORFLOW_ITSELF = re.compile(r"tensorflow/python/(ops|util|framework|eager|distribute|autograph)/")


class _Frame(NamedTuple):
    filename: str
    lineno: int
    name: str


def current() -> Stack:
    """Not `tf_stack.extract_stack`, which can let its code objects go and then crash on reading them."""
    originals = tf_stack._source_mapper_stacks[threading.get_ident()][-1].get_effective_source_map()
    found = []
    for frame, line in traceback.walk_stack(sys._getframe()):
        file, function = frame.f_code.co_filename, frame.f_code.co_name
        found.append(_Frame(*originals.get((file, line), (file, line, function))))
    return found[::-1]


def is_users(filename: str) -> bool:
    return ownership.is_users(filename) and "__autograph_generated_" not in filename


def _place(filename: str, line: int, function: str) -> Place:
    source = linecache.getline(filename, line).rstrip("\n") or None
    return Place(stacks.file_label(filename), line, function or "<lambda>", source=source)


def _user_frames(stack: Stack) -> list[Any]:
    return [frame for frame in reversed(list(stack or ())) if is_users(frame.filename)]


def user_place(stack: Stack) -> Place | None:
    return next((_place(each.filename, each.lineno, each.name) for each in _user_frames(stack)), None)


def device_scope(stack: Stack) -> Place | None:
    """The innermost `with tf.device(...)` of the user's that was open.

    Read from the source, as watching the scopes would slow down every use of a variable.
    """
    for frame in _user_frames(stack):
        scopes = [
            item.context_expr.lineno
            for node in _enclosing(frame)
            if isinstance(node, ast.With)
            for item in node.items
            if re.match(r"[\w.]*\b(device|colocate_with)\(", ast.unparse(item.context_expr))
        ]
        if scopes:
            return _place(frame.filename, scopes[-1], frame.name)
    return None


def assigned_name(stack: Stack) -> str | None:
    """`self.total` for a variable made by `self.total = tf.Variable(...)`."""
    for frame in reversed(list(stack)):
        if is_users(frame.filename):
            statement = next(reversed(_enclosing(frame)), None)
            is_plain = isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Call)
            return ast.unparse(statement.targets[0]) if is_plain else None  # type: ignore[union-attr]
        if not (_TENSORFLOW_ITSELF.search(frame.filename) or ownership.is_ours(frame.filename)):
            break  # a layer or an optimizer made it
    return None


def _enclosing(frame: Any) -> list[ast.stmt]:
    """The statements of the frame's own function that hold its line, outermost first."""
    try:
        tree = ast.parse("".join(linecache.getlines(frame.filename)))
    except (SyntaxError, ValueError):
        return []
    found: list[ast.stmt] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt) and node.lineno <= frame.lineno <= (node.end_lineno or 0):
            found = [] if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) else [*found, node]
    return found
