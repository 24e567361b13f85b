"""A file under examination, and the findings in it."""

import ast
import re

from samedevice.model.codes import Code
from samedevice.model.findings import Finding
from samedevice.syntax import nodes
from samedevice.syntax.classes import Classes
from samedevice.syntax.document import Document

_EXPECTS_ERROR = re.compile(r"raises|Raises|suppress|assert_raises")
_ABOUT_DEVICES = re.compile(r"cuda|gpu|cpu|device|mps|xpu", re.IGNORECASE)


def depends_on_device(condition: ast.AST) -> bool:
    names = (
        each.value if isinstance(each, ast.Constant) else nodes.last_name(each)
        for each in ast.walk(condition)
    )
    return any(isinstance(name, str) and _ABOUT_DEVICES.search(name) for name in names)


class Subject:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.classes = Classes(document)
        self.tensors: set[ast.AST] = set()  # the receivers of moves that are known to be tensors
        self._found: dict[ast.AST, tuple[ast.expr, Finding]] = {}

    def flag(
        self,
        code: Code,
        node: ast.expr,
        message: str,
        cause: ast.AST | None = None,
        cause_text: str | None = None,
    ) -> None:
        """Record a finding, once for each cause, unless the program is prepared for the error."""
        if (cause or node) not in self._found and not any(map(_expects_error, self.document.ancestors(node))):
            finding = Finding(code, message, [self.document.place(node)], cause_text=cause_text)
            finding.cause = self.document.place(cause or node)
            self._found[cause or node] = (node, finding)

    def findings(self) -> list[Finding]:
        ordered = sorted(self._found.values(), key=lambda each: (each[0].lineno, each[0].col_offset))
        return [finding for _, finding in ordered]


def _expects_error(node: ast.AST) -> bool:
    if isinstance(node, ast.With):
        managers = [item.context_expr for item in node.items]
        return any(
            isinstance(m, ast.Call) and _EXPECTS_ERROR.search(nodes.last_name(m.func)) for m in managers
        )
    if isinstance(node, ast.Try):
        caught = [ast.unparse(each.type) if each.type else "Exception" for each in node.handlers]
        return any(
            re.search(r"\b(Exception|(Runtime|Attribute|Type|Assertion)Error)\b", each) for each in caught
        )
    return False


def quoted(node: ast.AST) -> str:
    text = ast.unparse(node)
    return f"`{text}`" if len(text) <= 50 else f"`{text[:47]}...`"
