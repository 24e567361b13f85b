"""A file that is being checked, and the findings in it."""

import ast

from samedevice.model.codes import Code
from samedevice.model.findings import Finding
from samedevice.syntax import handlers, nodes
from samedevice.syntax.classes import Classes
from samedevice.syntax.document import Document
from samedevice.syntax.sites import Site

# What PyTorch raises for the mistakes that are flagged, and for a GPU that is not there.
_DEVICE_ERRORS = ("RuntimeError", "AttributeError", "TypeError", "AssertionError")
_DROPPED_RESULTS = (Code.BARE_DEVICE, Code.DISCARDED_MOVE)
_LONGEST_QUOTE = 50


class CheckedFile:
    """What the rules share while they read one file."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.classes = Classes(document)
        self.moved_tensors: set[ast.AST] = set()  # the receivers of moves that are known to be tensors
        self._flagged: dict[ast.expr, list[Finding]] = {}
        self._causes: set[ast.AST] = set()

    def flag(
        self,
        code: Code,
        node: ast.expr,
        message: str,
        cause: ast.AST | None = None,
        cause_text: str | None = None,
    ) -> None:
        """Record a finding, once for each cause, unless the program is prepared for the error."""
        cause = cause or node
        if cause in self._causes or _expects_error(Site(self.document, node), code):
            return
        self._causes.add(cause)
        stack, cause_place = [self.document.place(node)], self.document.place(cause)
        finding = Finding(code, message, stack, cause=cause_place, cause_text=cause_text)
        self._flagged.setdefault(node, []).append(finding)

    def findings(self) -> list[Finding]:
        """All that was flagged, from top to bottom."""
        in_order = sorted(self._flagged, key=lambda node: (node.lineno, node.col_offset))
        return [finding for node in in_order for finding in self._flagged[node]]


def _expects_error(site: Site, code: Code) -> bool:
    """Whether a `try`, or a `with` such as `pytest.raises`, is there for the site's error."""
    managers = handlers.managers_around(site, across_functions=True)
    if any(handlers.expected_classes(manager) is not None for manager in managers):
        return True
    for clauses in handlers.handlers_around(site, across_functions=True):
        handler = next(filter(_catches_device_errors, clauses), None)
        # A call whose result is dropped inside a `try` is a probe, even if the handler then gives up.
        if handler and (code in _DROPPED_RESULTS or handlers.survives(handler)):
            return True
    return False


def _catches_device_errors(handler: ast.ExceptHandler) -> bool:
    caught = map(nodes.last_name, ast.walk(handler.type)) if handler.type else ()
    return handlers.catches_everything(handler) or any(name in _DEVICE_ERRORS for name in caught)


def quoted(node: ast.AST) -> str:
    """An expression in backticks for a message, cut short if it is long."""
    text = ast.unparse(node)
    return f"`{text}`" if len(text) <= _LONGEST_QUOTE else f"`{text[: _LONGEST_QUOTE - 3]}...`"
