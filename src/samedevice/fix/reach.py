"""Whether the lines that a change edits have run, as far as the places in its finding show."""

import ast
import bisect
import os
from collections.abc import Iterator

from samedevice.fix.workspace import Change, Splice, Workspace
from samedevice.model.findings import Finding
from samedevice.syntax.document import Document, Function


def edits_what_ran(change: Change, finding: Finding, workspace: Workspace) -> bool:
    """Whether each branch and function that the change touches has one of the finding's places in it."""
    places = finding.places()
    for splice in change.splices:
        lines = {place.line for place in places if os.path.realpath(place.file) == splice.path}
        if any(
            lines.isdisjoint(block) for block in _optional_blocks(workspace.originals[splice.path], splice)
        ):
            return False
    return True


def _optional_blocks(document: Document, splice: Splice) -> Iterator[range]:
    """The lines of each block around a splice that a program may never enter."""
    line = bisect.bisect_right(document.line_starts, splice.start)
    statement = document.statement_on(line)
    if statement is None:
        return
    # A line that is inserted above a statement may be the last of the block before it.
    is_new_line = splice.start == splice.end == document.line_starts[line - 1]
    for outer in (statement, *document.ancestors(statement)):
        for block in _branches(outer):
            lines = range(block[0].lineno, (block[-1].end_lineno or block[-1].lineno) + 1)
            if line in lines and not (is_new_line and splice.text.startswith(("\n", "\r"))):
                yield lines


def _branches(node: ast.AST) -> list[list[ast.stmt]]:
    if isinstance(node, ast.If):
        return [block for block in (node.body, node.orelse) if block]
    is_optional = isinstance(node, ast.ExceptHandler | ast.match_case)
    # The finding is about an object, whose constructor has therefore run.
    is_function = isinstance(node, Function) and node.name != "__init__"
    return [node.body] if is_optional or is_function else []  # type: ignore[attr-defined]
