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
        known = {place.line for place in places if os.path.realpath(place.file) == splice.path}
        blocks = _optional_blocks(workspace.originals[splice.path], splice)
        if any(map(known.isdisjoint, blocks)):
            return False
    return True


def _optional_blocks(document: Document, splice: Splice) -> Iterator[range]:
    """The lines of each block around a splice that a program may never enter."""
    line = bisect.bisect_right(document.line_starts, splice.start)
    statement = document.statement_on(line)
    for outer in (statement, *document.ancestors(statement)) if statement else ():
        for block in filter(None, _branches(outer)):
            lines = range(block[0].lineno, (block[-1].end_lineno or block[-1].lineno) + 1)
            if line in lines:
                yield lines


def _branches(node: ast.AST) -> list[list[ast.stmt]]:
    if isinstance(node, ast.If):
        return [node.body, node.orelse]
    if isinstance(node, Function):  # an object that a finding is about has been constructed
        return [] if node.name == "__init__" else [node.body]
    return [node.body] if isinstance(node, ast.ExceptHandler | ast.match_case) else []
