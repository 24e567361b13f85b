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


class Editor:
    """A method that returns no splices could not make its edit."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self._starts = [0, *itertools.accumulate(map(len, document.lines))]

    @functools.cached_property
    def newline(self) -> str:
        found = re.search(r"\r\n|\r|\n", self.document.text)
        return found[0] if found else "\n"

    def string(self, text: str) -> str:
        """A literal, in the quotes that the file prefers."""
        strings = [each for each in self.document.all(ast.Constant) if isinstance(each.value, str)]
        endings = [self.text(each)[-1:] for each in strings[:200]]
        quote = "'" if endings.count("'") > endings.count('"') else '"'
        return f"{quote}{text}{quote}"

    def range(self, node: ast.AST) -> tuple[int, int]:
        span = self.document.span(node)
        return self._starts[span.line - 1] + span.column, self._starts[span.end_line - 1] + span.end_column

    def text(self, node: ast.AST) -> str:
        return self.document.text[slice(*self.range(node))]

    def operand(self, node: ast.AST) -> str:
        """The expression, in a form that a dot may follow."""
        text = self.text(node)
        return text if isinstance(node, _NEEDS_NO_BRACKETS) else f"({text})"

    def replace(self, node: ast.AST, text: str) -> list[Splice]:
        start, end = self.range(node)
        old = self.document.text[start:end]
        head = _shared_length(old, text)
        tail = _shared_length(old[head:][::-1], text[head:][::-1])
        return self._splice(start + head, end - tail, text[head : len(text) - tail])

    def replace_targets(self, assignment: Any, text: str) -> list[Splice]:
        """Replace `x = `, and keep the value with any brackets and comments around it."""
        last = assignment.annotation if isinstance(assignment, ast.AnnAssign) else assignment.targets[-1]
        equals = re.compile(r"[^=]*=[ \t]*").match(self.document.text, self.range(last)[1])
        assert equals
        return self._splice(self.range(assignment)[0], equals.end(), text)

    def surround(self, node: ast.AST, before: str, after: str) -> list[Splice]:
        start, end = self.range(node)
        return self._splice(start, start, before) + self._splice(end, end, after)

    def chain(self, node: ast.AST, suffix: str) -> list[Splice]:
        """Follow an expression with `suffix`, such as `.cpu()`."""
        start, end = self.range(node)
        if isinstance(node, _NEEDS_NO_BRACKETS):
            return self._splice(end, end, suffix)
        text = self.document.text
        is_argument = isinstance(self.document.parents[node], ast.Call)
        if text[start - 1 : start] + text[end : end + 1] == "()" and not is_argument:
            return self._splice(end + 1, end + 1, suffix)
        return self.surround(node, "(", f"){suffix}")

    def unchain(self, call: ast.Call, suffix: str = "") -> list[Splice]:
        """Turn `x.f(...)` into `x`, followed by `suffix`."""
        statement, value = self.document.parents[call], self.text(nodes.receiver(call))
        is_idle = isinstance(statement, ast.Expr) or [self.text(t) for t, _ in nodes.assigned(statement)] == [
            value
        ]
        if is_idle and not suffix and nodes.dotted(nodes.receiver(call)):  # `x`, or `x = x`
            return self.delete(self.document.statement_of(call))
        after_receiver, end = self.range(nodes.receiver(call))[1], self.range(call)[1]
        between = re.match(r"(?:[^.#]|#[^\r\n]*)*", self.document.text[after_receiver:end])
        assert between
        kept = between[0] if "#" in between[0] else between[0].rstrip(" \t\r\n\\")
        return self._splice(after_receiver + len(kept), end, suffix)

    def set_keyword(self, call: ast.Call, name: str, value: str) -> list[Splice]:
        if present := nodes.keyword(call, name):
            return self.replace(present, value)
        from samedevice.fix import call_editing  # libcst is slow to import

        return self.replace(call, call_editing.with_keyword(self.text(call), name, value))

    def remove_keyword(self, call: ast.Call, name: str) -> list[Splice]:
        from samedevice.fix import call_editing

        return self.replace(call, call_editing.without_keyword(self.text(call), name))

    def indentation(self, statement: ast.stmt) -> str | None:
        """None if the statement shares a line with another."""
        start, end = self.range(statement)
        before = self.document.text[self._starts[statement.lineno - 1] : start]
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
        indent = self.indentation(statement)
        return [] if indent is None else self._append(statement, self._block(indent, lines))

    def delete(self, statement: ast.stmt) -> list[Splice]:
        if self.indentation(statement) is None:
            return []
        if len(self.block_of(statement)) == 1:
            return self.replace(statement, "pass")
        return self._splice(self._starts[statement.lineno - 1], self._end_of_lines(statement), "")

    def move_after(self, statements: list[ast.stmt], anchor: ast.stmt) -> list[Splice]:
        """Move statements, with their comments, to below a later one of the same block."""
        if any(self.indentation(each) is None for each in (*statements, anchor)):
            return []
        ranges = [(self._start_of_lines(each), self._end_of_lines(each)) for each in statements]
        moved = "".join(self.document.text[start:end] for start, end in ranges)
        return [Splice(self.document.path, *each, "") for each in ranges] + self._append(anchor, moved)

    def block_of(self, statement: ast.stmt) -> list[ast.stmt]:
        fields = (value for _, value in ast.iter_fields(self.document.parents[statement]))
        return next(value for value in fields if isinstance(value, list) and statement in value)

    def spell(self, name: str) -> tuple[str, list[Splice]]:
        """How this file can write a name such as `torch.nn.ModuleList`, and the import that it needs."""
        known = [
            (len(full), alias + name[len(full) :])
            for alias, full in self._top_imports()
            if f"{name}.".startswith(f"{full}.")
        ]
        if known:
            return max(known)[1], []
        statement, body = f"import {name.partition('.')[0]}", self.document.tree.body
        leading = itertools.dropwhile(_must_come_first, body)
        return name, self.insert_before(next(leading), statement)

    def last_import(self) -> ast.stmt | None:
        """The last of the imports that the file begins with."""
        body = itertools.dropwhile(
            lambda each: not isinstance(each, ast.Import | ast.ImportFrom), self.document.tree.body
        )
        return next(
            reversed(list(itertools.takewhile(lambda s: isinstance(s, ast.Import | ast.ImportFrom), body))),
            None,
        )

    def _top_imports(self) -> list[tuple[str, str]]:
        statements = [
            each
            for each in nodes.own_nodes(self.document.tree)
            if isinstance(each, ast.Import | ast.ImportFrom)
        ]
        names = [alias.asname or alias.name.partition(".")[0] for each in statements for alias in each.names]
        return [(name, self.document.imports[name]) for name in names]

    def _append(self, statement: ast.stmt, block: str) -> list[Splice]:
        end = self._end_of_lines(statement)
        if self.document.text[end - 1] not in "\r\n":
            block = self.newline + block.rstrip("\r\n")
        return self._splice(end, end, block)

    def _block(self, indent: str, lines: tuple[str, ...]) -> str:
        return "".join((indent + line if line else "") + self.newline for line in lines)

    def _start_of_lines(self, statement: ast.stmt) -> int:
        first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
        block = self.block_of(statement)
        if block[0] is not statement:  # above the first may be a header, a shebang or a coding line
            floor: Any = block[block.index(statement) - 1].end_lineno
            while first - 1 > floor and self.document.lines[first - 2].lstrip().startswith("#"):
                first -= 1
        return self._starts[first - 1]

    def _end_of_lines(self, statement: ast.stmt) -> int:
        return self._starts[statement.end_lineno or statement.lineno]

    def _splice(self, start: int, end: int, text: str) -> list[Splice]:
        return [Splice(self.document.path, start, end, text)] if text or end > start else []


def _shared_length(first: str, second: str) -> int:
    return sum(
        1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    )


def _must_come_first(statement: ast.stmt) -> bool:
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_docstring or (isinstance(statement, ast.ImportFrom) and statement.module == "__future__")
