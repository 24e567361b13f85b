"""A file of functions as a batch: each function is a program, unless its name starts with `_`.

A comment `# CODE` marks the line of a finding, and `# cause` its cause if that is another line. A function
without a mark must have no finding.
"""

import ast
import re

from samedevice.model.codes import Code
from support.project import failing_place


def marks_in(source, *wanted):
    """The comments of `source` that are among `wanted`, each with its line's number."""
    found = set()
    for number, line in enumerate(source.splitlines(), 1):
        if comment := re.search(r"  # ([a-z, -]+)$", line):
            found |= {(mark, number) for mark in comment[1].split(", ") if mark in wanted}
    return found


class MarkedFunctions:
    def __init__(self, path):
        self.source = path.read_text()
        self._lines = {
            node.name: range(node.lineno, node.end_lineno + 1)
            for node in ast.parse(self.source).body
            if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")
        }
        self.programs = {name: f"{self.source}\n{name}()\n" for name in self._lines}
        self.with_findings = [name for name in self.programs if self.expected(name)]
        self.without_findings = [name for name in self.programs if not self.expected(name)]

    def expected(self, name):
        """The code, the line and the cause's line of each finding that a function marks."""
        causes = [line for _, line in self._marks(name, "cause")]
        return [(code, line, causes[0] if causes else line) for code, line in self._marks(name, *Code)]

    def _marks(self, name, *wanted):
        return sorted(
            (mark, line) for mark, line in marks_in(self.source, *wanted) if line in self._lines[name]
        )


def found(case):
    """A case's findings, in the form of `MarkedFunctions.expected`."""
    return sorted(
        (finding["code"], failing_place(finding)["line"], _line_of(finding["cause"]))
        for finding in case.findings
    )


def _line_of(place):
    return place["line"] if place else None
