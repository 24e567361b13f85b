"""Reading the source around a place. Missing or changed source gives nothing, never an error."""

import ast
import functools
import inspect
import linecache
import sys
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import FrameType, MemberDescriptorType, ModuleType
from typing import Any, final

from samedevice.model import ownership
from samedevice.model.places import Place, Span
from samedevice.pytorch.tracking.origins import Position
from samedevice.runtime import stacks
from samedevice.syntax.spans import span_in

UNKNOWN: Any = object()
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(eq=False)
class File:
    name: str
    lines: list[str]
    nodes: list[Any]  # outermost first
    parents: dict[ast.AST, Any]

    def all(self, kind: Any) -> Iterator["Node"]:
        return (Node(self, each) for each in self.nodes if isinstance(each, kind))


@final
@dataclass(frozen=True)
class Node:
    file: File
    tree: Any

    def child(self, tree: ast.AST) -> "Node":
        return Node(self.file, tree)

    @property
    def parent(self) -> "Node":
        return self.child(self.file.parents.get(self.tree))  # type: ignore[arg-type]

    def ancestors(self) -> Iterator["Node"]:
        """This node, and then those around it."""
        node = self
        while node.tree:
            yield node
            node = node.parent

    def enclosing(self, kind: Any) -> "Node | None":
        return next((node for node in self.ancestors() if isinstance(node.tree, kind)), None)

    @property
    def span(self) -> Span | None:
        tree = self.tree
        return span_in(self.file.lines, tree.lineno, tree.end_lineno, tree.col_offset, tree.end_col_offset)

    @property
    def text(self) -> str:
        source = ast.get_source_segment("".join(self.file.lines), self.tree) or ""
        return " ".join(source.split())

    @property
    def place(self) -> Place:
        scopes = [
            node.tree.name for node in self.ancestors() if isinstance(node.tree, (*FUNCTIONS, ast.ClassDef))
        ]
        return Place(
            file=stacks.file_label(self.file.name),
            line=self.tree.lineno,
            function=".".join(reversed(scopes)) or "<module>",
            user=ownership.is_users(self.file.name),
            span=self.span,
            source="".join(self.file.lines[self.tree.lineno - 1 : self.tree.end_lineno]).rstrip("\n"),
        )


def parse(filename: str) -> File:
    return _parse(filename, "".join(linecache.getlines(filename)))


@functools.lru_cache(maxsize=64)
def _parse(filename: str, source: str) -> File:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python has already given them
            nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError):
        nodes = []
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    return File(
        filename, linecache.getlines(filename), [each for each in nodes if hasattr(each, "lineno")], parents
    )


def user_files(first: Iterable[Position]) -> list[File]:
    """The user's files: those of `first`, innermost first, and then every other that has been imported."""
    names = [position.code.co_filename for position in first][::-1]
    modules = [module for module in list(sys.modules.values()) if type(module) is ModuleType]
    names += [name for each in modules if (name := str(vars(each).get("__file__"))).endswith(".py")]
    return [parse(name) for name in dict.fromkeys(names) if ownership.is_users(name)]


@functools.lru_cache(maxsize=512)
def _node_at(filename: str, position: Position) -> Node | None:
    place, file = position.place, parse(filename)
    if span := place.span:
        # A method call that is spread over lines starts, for Python, at the method's name.
        ending = [
            each for each in file.nodes if each.end_lineno == span.end_line and each.lineno <= span.line
        ]
        for node in (Node(file, each) for each in reversed(ending)):
            found = node.span
            if (
                found
                and found.end_column == span.end_column
                and (found.line, found.column) <= (span.line, span.column)
            ):
                return node
    statements = [
        each for each in file.all(ast.stmt) if each.tree.lineno <= place.line <= each.tree.end_lineno
    ]
    return statements[-1] if statements else None


def node_at(position: Position | None) -> Node | None:
    """The expression that runs at `position`, or else its statement."""
    return position and _node_at(position.code.co_filename, position)  # equal code may be in several files


def last_name(tree: ast.AST) -> str:
    """`c` for `a.b.c`, `c(...)` and `a.c(...)`."""
    tree = tree.func if isinstance(tree, ast.Call) else tree
    return tree.attr if isinstance(tree, ast.Attribute) else tree.id if isinstance(tree, ast.Name) else ""


def attributes_of(value: object) -> dict[str, Any]:
    """What an object stores, with a module's parameters, buffers and children among the rest."""
    try:
        stored = dict(object.__getattribute__(value, "__dict__"))
    except Exception:
        stored = {}
    for table in ("_parameters", "_buffers", "_modules"):
        if type(stored.get(table)).__name__ in (
            "dict",
            "OrderedDict",
            "OrderedDictWrapper",
            "OrderedModuleDict",
        ):
            stored = {**dict(stored.pop(table).items()), **stored}
    for kind in type(value).__mro__:
        if "__slots__" in vars(kind):
            for name, slot in vars(kind).items():
                if type(slot) is MemberDescriptorType:
                    try:
                        stored[name] = slot.__get__(value)
                    except AttributeError:
                        continue
    return stored


def evaluate(tree: ast.AST, frame: FrameType) -> Any:
    """The value of a name, or of plain attributes and items of one, or UNKNOWN. Runs none of the program."""
    match tree:
        case ast.Constant(value=value):
            return value
        case ast.Name(id=name):
            # Reading `f_locals` makes the frame keep its variables' values until it ends.
            code = frame.f_code
            is_local = name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
            is_local = is_local or not code.co_flags & inspect.CO_OPTIMIZED
            spaces = (frame.f_locals if is_local else {}, frame.f_globals, frame.f_builtins)
            return next((space[name] for space in spaces if name in space), UNKNOWN)
        case ast.Attribute(value=owner, attr=name):
            return attributes_of(evaluate(owner, frame)).get(name, UNKNOWN)
        case ast.Subscript(value=owner, slice=index):
            container, key = evaluate(owner, frame), evaluate(index, frame)
            if type(key) in (str, int) and issubclass(type(container), dict):
                return dict.get(container, key, UNKNOWN)
            if type(key) is int and type(container) in (list, tuple) and 0 <= key < len(container):
                return container[key]
    return UNKNOWN
