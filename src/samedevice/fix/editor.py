"""Edits to one file. Each touches only the characters that it must, so that every other byte stays."""

import ast
import functools
import itertools
import re
from typing import Any

from samedevice.fix.workspace import Splice
from samedevice.syntax import nodes
from samedevice.syntax.document import Document

_NEEDS_NO_BRACKETS = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.List, ast.ListComp)
_IMPORTS = (ast.Import, ast.ImportFrom)
_STRINGS_SAMPLED = 200


class Editor:
    """Turns edits to a file's nodes into splices. A method that returns none could not make its edit."""

    def __init__(self, document: Document) -> None:
        self.document = document

    @property
    def newline(self) -> str:
        """The file's own line ending."""
        found = re.search(r"\r\n|\r|\n", self.document.text)
        return found[0] if found else "\n"

    @property
    def indent_step(self) -> str:
        """What the file adds for one level of indentation."""
        blocks = (statement for statement in self.document.tree.body if hasattr(statement, "body"))
        return next(filter(None, (self.indentation(block.body[-1]) for block in blocks)), "    ")

    def string(self, text: str) -> str:
        """A literal, in the quotes that the file prefers."""
        quote = _usual_quote(self.document)
        return f"{quote}{text}{quote}"

    def operand(self, node: ast.AST) -> str:
        """The expression, in a form that a dot may follow."""
        text = self.document.text_of(node)
        return text if isinstance(node, _NEEDS_NO_BRACKETS) else f"({text})"

    def replace(self, node: ast.AST, text: str) -> list[Splice]:
        """Replace a node. What the two texts share at their ends is left alone, for other edits to touch."""
        start, end = self.document.range(node)
        old = self.document.text[start:end]
        head = _shared_length(old, text)
        tail = _shared_length(old[head:][::-1], text[head:][::-1])
        return self._splice(start + head, end - tail, text[head : len(text) - tail])

    def replace_targets(self, assignment: Any, text: str) -> list[Splice]:
        """Replace `x = `, and keep the value with any brackets and comments around it."""
        last = assignment.annotation if isinstance(assignment, ast.AnnAssign) else assignment.targets[-1]
        equals = re.compile(r"[^=]*=[ \t]*").match(self.document.text, self.document.range(last)[1])
        assert equals
        return self._splice(self.document.range(assignment)[0], equals.end(), text)

    def surround(self, node: ast.AST, before: str, after: str) -> list[Splice]:
        """Put text on either side of a node."""
        start, end = self.document.range(node)
        return self._splice(start, start, before) + self._splice(end, end, after)

    def chain(self, node: ast.AST, suffix: str) -> list[Splice]:
        """Follow an expression with `suffix`, such as `.cpu()`."""
        start, end = self.document.range(node)
        if isinstance(node, _NEEDS_NO_BRACKETS):
            return self._splice(end, end, suffix)
        text = self.document.text
        is_argument = isinstance(self.document.parents[node], ast.Call)
        is_in_brackets = text[start - 1 : start] == "(" and text[end : end + 1] == ")"
        if is_in_brackets and not is_argument:
            return self._splice(end + 1, end + 1, suffix)
        return self.surround(node, "(", f"){suffix}")

    def unchain(self, call: ast.Call, suffix: str = "") -> list[Splice]:
        """Turn `x.f(...)` into `x`, followed by `suffix`."""
        receiver = nodes.receiver(call)
        if not suffix and self._would_be_idle(call):
            return self.delete(self.document.statement_of(call))
        (_, after_receiver), (_, end) = self.document.range(receiver), self.document.range(call)
        # Closing brackets and comments may lie between the receiver and the dot.
        before_dot = re.match(r"(?:[^.#]|#[^\r\n]*)*", self.document.text[after_receiver:end])
        assert before_dot
        kept = before_dot[0] if "#" in before_dot[0] else before_dot[0].rstrip(" \t\r\n\\")
        return self._splice(after_receiver + len(kept), end, suffix)

    def _would_be_idle(self, call: ast.Call) -> bool:
        """Whether the statement, with `x` for the call `x.f(...)`, would be a mere `x` or `x = x`."""
        statement, receiver = self.document.parents[call], nodes.receiver(call)
        if not nodes.dotted(receiver):
            return False
        targets = [self.document.text_of(target) for target, _ in nodes.assigned(statement)]
        return isinstance(statement, ast.Expr) or targets == [self.document.text_of(receiver)]

    def set_keyword(self, call: ast.Call, name: str, value: str) -> list[Splice]:
        """Give a call `name=value`, in place of any value that it has for that name."""
        if present := nodes.keyword(call, name):
            return self.replace(present, value)
        from samedevice.fix import call_editing  # libcst is slow to import

        return self.replace(call, call_editing.with_keyword(self.document.text_of(call), name, value))

    def remove_keyword(self, call: ast.Call, name: str) -> list[Splice]:
        """Take `name=...` from a call."""
        from samedevice.fix import call_editing

        return self.replace(call, call_editing.without_keyword(self.document.text_of(call), name))

    def indentation(self, statement: ast.stmt) -> str | None:
        """The blanks before a statement, or None if it shares a line with another."""
        start, end = self.document.range(statement)
        before = self.document.text[self.document.line_starts[statement.lineno - 1] : start]
        after = self.document.text[end : self._end_of_lines(statement)]
        return None if before.strip() or not re.match(r"\s*(#|$)", after) else before

    def insert_before(self, statement: ast.stmt, *lines: str) -> list[Splice]:
        """Insert lines above a statement and above the comments that lead to it."""
        indent = self.indentation(statement)
        if indent is None:
            return []
        start = self._start_of_lines(statement)
        return self._splice(start, start, self._block(indent, lines))

    def insert_after(self, statement: ast.stmt, *lines: str) -> list[Splice]:
        """Insert lines below a statement, at its indentation."""
        indent = self.indentation(statement)
        return [] if indent is None else self._append(statement, self._block(indent, lines))

    def put_within(self, statement: ast.stmt, manager: str) -> list[Splice]:
        """Put a simple statement into a `with` block."""
        return self.put_under(statement, f"with {manager}")

    def put_under(self, statement: ast.stmt, heading: str) -> list[Splice]:
        """Put a simple statement into a block that has a heading such as `if ready`."""
        indent, last = self.indentation(statement), statement.end_lineno or statement.lineno
        texts = (node for node in ast.walk(statement) if isinstance(node, ast.Constant | ast.JoinedStr))
        if (
            indent is None
            or hasattr(statement, "body")
            or any(text.lineno != text.end_lineno for text in texts)
        ):
            return []
        first, *others = self.document.line_starts[statement.lineno - 1 : last]
        splices = self._splice(first, first, self._block(indent, (f"{heading}:",)) + self.indent_step)
        return splices + [Splice(self.document.path, start, start, self.indent_step) for start in others]

    def delete(self, statement: ast.stmt) -> list[Splice]:
        """Remove a statement's lines. The only statement of a block becomes `pass`."""
        if self.indentation(statement) is None:
            return []
        if len(self.block_of(statement)) == 1:
            return self.replace(statement, "pass")
        return self._splice(
            self.document.line_starts[statement.lineno - 1], self._end_of_lines(statement), ""
        )

    def move_after(self, statements: list[ast.stmt], anchor: ast.stmt) -> list[Splice]:
        """Move statements, with their comments, to below a later one of the same block."""
        if any(self.indentation(statement) is None for statement in (*statements, anchor)):
            return []
        ranges = [
            (self._start_of_lines(statement), self._end_of_lines(statement)) for statement in statements
        ]
        moved = "".join(self.document.text[start:end] for start, end in ranges)
        removals = [Splice(self.document.path, start, end, "") for start, end in ranges]
        return removals + self._append(anchor, moved)

    def block_of(self, statement: ast.stmt) -> list[ast.stmt]:
        """The statement and its siblings."""
        fields = (value for _, value in ast.iter_fields(self.document.parents[statement]))
        return next(value for value in fields if isinstance(value, list) and statement in value)

    def spell(self, name: str) -> tuple[str, list[Splice]]:
        """How this file can write a name such as `torch.nn.ModuleList`, and the import that it needs."""
        spellings = {  # by the imported part
            imported: alias + name.removeprefix(imported)
            for alias, imported in sorted(_top_imports(self.document))
            if f"{name}.".startswith(f"{imported}.")
        }
        if spellings:
            return spellings[max(spellings, key=len)], []
        first = next(itertools.dropwhile(_must_come_first, self.document.tree.body))
        return name, self.insert_before(first, f"import {name.partition('.')[0]}")

    def last_import(self) -> ast.stmt | None:
        """The last of the imports that the file begins with."""
        last = None
        for statement in self.document.tree.body:
            if isinstance(statement, _IMPORTS):
                last = statement
            elif last:
                break
        return last

    def _append(self, statement: ast.stmt, block: str) -> list[Splice]:
        end = self._end_of_lines(statement)
        if self.document.text[end - 1] not in "\r\n":
            block = self.newline + block.rstrip("\r\n")
        return self._splice(end, end, block)

    def _block(self, indent: str, lines: tuple[str, ...]) -> str:
        return "".join((indent + line if line else "") + self.newline for line in lines)

    def _start_of_lines(self, statement: ast.stmt) -> int:
        """Where a statement starts, with its decorators and the comments that lead to it."""
        first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
        block = self.block_of(statement)
        if block[0] is not statement:  # above the first may be a header, a shebang or a coding line
            floor: Any = block[block.index(statement) - 1].end_lineno
            while first - 1 > floor and self.document.lines[first - 2].lstrip().startswith("#"):
                first -= 1
        return self.document.line_starts[first - 1]

    def _end_of_lines(self, statement: ast.stmt) -> int:
        return self.document.line_starts[statement.end_lineno or statement.lineno]

    def _splice(self, start: int, end: int, text: str) -> list[Splice]:
        return [Splice(self.document.path, start, end, text)] if text or end > start else []


@functools.lru_cache(maxsize=64)
def _usual_quote(document: Document) -> str:
    strings = [node for node in document.all(ast.Constant) if isinstance(node.value, str)]
    endings = [document.text_of(string)[-1:] for string in strings[:_STRINGS_SAMPLED]]
    return "'" if endings.count("'") > endings.count('"') else '"'


@functools.lru_cache(maxsize=64)
def _top_imports(document: Document) -> list[tuple[str, str]]:
    """Each name that is imported outside any function, with what it stands for."""
    statements = [node for node in nodes.own_nodes(document.tree) if isinstance(node, _IMPORTS)]
    aliases = (alias for statement in statements for alias in statement.names)
    names = [alias.asname or alias.name.partition(".")[0] for alias in aliases]
    return [(name, document.imports[name]) for name in names]


def _shared_length(first: str, second: str) -> int:
    """How many characters two texts share at their start."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(first), len(second)))


def _must_come_first(statement: ast.stmt) -> bool:
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_docstring or (isinstance(statement, ast.ImportFrom) and statement.module == "__future__")
