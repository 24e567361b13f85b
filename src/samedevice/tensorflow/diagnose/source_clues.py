"""What the user's source says about a stack: the open device scope, a variable's name, a setting's line."""

import ast
import itertools
from collections.abc import Iterator

from samedevice.model import ownership
from samedevice.model.places import Place
from samedevice.runtime import source, stacks
from samedevice.syntax import nodes
from samedevice.syntax.document import Document, Function
from samedevice.syntax.sites import Site
from samedevice.tensorflow import landmarks
from samedevice.tensorflow.tracking import autograph
from samedevice.tensorflow.tracking.autograph import LineStack, StackLine

_SCOPE_FUNCTIONS = ("device", "colocate_with")
_ENVIRONMENT_SETTERS = ("setdefault", "putenv")


def device_scope(stack: LineStack) -> Place | None:
    """The innermost `with tf.device(...)` of the user's that was open.

    It is read from the source, as watching the scopes would slow down every use of a variable.
    """
    for line in autograph.user_lines(stack):
        for statement in _statements_around(line):
            items = statement.items if isinstance(statement, ast.With) else []
            for scope in (item.context_expr for item in reversed(items)):
                if isinstance(scope, ast.Call) and nodes.called_name(scope) in _SCOPE_FUNCTIONS:
                    return stacks.line_place(line.filename, scope.lineno, autograph.function_name(line))
    return None


def assigned_name(stack: LineStack) -> str | None:
    """`self.total` for a variable that was made by `self.total = tf.Variable(...)`."""
    for line in reversed(list(stack)):
        if ownership.is_users(line.filename):
            match _statements_around(line):
                case [ast.Assign(targets=[target, *_], value=ast.Call()), *_]:
                    return ast.unparse(target)
            return None
        if not (landmarks.is_variable_machinery(line.filename) or ownership.is_ours(line.filename)):
            return None  # a layer or an optimizer made it
    return None


def line_that_sets(name: str, stack: LineStack) -> Place | None:
    """A line of the user's that sets an option or an environment variable, in the stack's files if it can be.

    It is read from the source, as such a line often runs before TensorFlow is imported.
    """
    in_stack = [source.document_of(line.filename) for line in autograph.user_lines(stack)]
    for document in (*in_stack, *source.all_user_documents((), [name])):
        if setting := next(_settings_of(name, document), None):
            return document.place(document.statement_of(setting))
    return None


def _settings_of(name: str, document: Document) -> Iterator[ast.AST]:
    for node in document.parents:
        match node:
            case ast.Attribute(attr=word, ctx=ast.Store()) | ast.keyword(arg=word) if word == name:
                yield node
            case ast.Subscript(slice=ast.Constant(value=key), ctx=ast.Store()) if key == name:
                yield node
            case ast.Call(args=[ast.Constant(value=key), _]) if key == name:
                if nodes.called_name(node) in _ENVIRONMENT_SETTERS:
                    yield node


def _statements_around(line: StackLine) -> list[ast.stmt]:
    """The statements that hold a line, innermost first, as far as the function that the line is in."""
    document = source.document_of(line.filename)
    innermost = document.statement_on(line.lineno)
    if innermost is None:
        return []
    around = (site.node for site in Site(document, innermost).outwards() if isinstance(site.node, ast.stmt))
    return list(itertools.takewhile(lambda statement: not isinstance(statement, Function), around))
