"""A notebook's code cells, read as one program."""

import ast
import bisect
import dataclasses
import json
import re

from samedevice.model.places import Place, cell_label
from samedevice.runtime import debug
from samedevice.syntax import document
from samedevice.syntax.document import Document, Unreadable

MAX_BYTES = 100_000_000  # with its outputs; the code has the limit of any source file

# `%time f()`, `!ls`, `files = !ls`, `?name` and `name?`.
_MAGIC = re.compile(
    r"(?P<indent>\s*)(?:(?:(?P<targets>[\w.]+(?:\s*,\s*[\w.]+)*)\s*=\s*)?[%!?]|[\w.]+\?+\s*$)"
)
_PYTHON_CELL_MAGIC = re.compile(r"\s*%%(time|timeit|capture|prun)\b")


class Notebook(Document):
    """The code cells of a notebook, joined into one file.

    Its places name a cell, counted from 1, and count lines within that cell.
    """

    def __init__(self, path: str, cells: dict[int, str]) -> None:
        self.broken_cells: list[Unreadable] = []
        self._numbers: list[int] = []  # of the cells that parse
        self._starts: list[int] = []  # how many lines come before each of those
        lines: list[str] = []
        for number, cell in cells.items():
            try:
                code = _as_python(cell)
            except Unreadable as error:
                self.broken_cells.append(Unreadable(f"in cell {number} {error}", error.line))
                continue
            self._numbers.append(number)
            self._starts.append(len(lines))
            lines += document.split_lines(code + "\n")
        super().__init__(path, "".join(lines))
        # A cell's last expression is shown, not dropped.
        last_statements = {self._cell(statement.lineno): statement for statement in self.tree.body}
        self.cell_results = set(last_statements.values())

    def _cell(self, line: int) -> int:
        """The index of the cell that holds a line of the joined text."""
        return bisect.bisect_left(self._starts, line) - 1

    def place(self, node: ast.AST) -> Place:
        place = super().place(node)
        cell = self._cell(place.line)
        assert place.span
        line, end_line = place.span.line - self._starts[cell], place.span.end_line - self._starts[cell]
        label = cell_label(self.path, self._numbers[cell])
        span = dataclasses.replace(place.span, line=line, end_line=end_line)
        return dataclasses.replace(place, file=label, line=line, span=span)


def read(path: str) -> Notebook:
    """The notebook in a file. One for another language has no cells. Raises `Unreadable`."""
    try:
        data = json.loads(document.read_limited(path, MAX_BYTES))
        language = data.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        numbered = enumerate(data["cells"] if language.lower().startswith("python") else [], 1)
        cells = {number: "".join(cell["source"]) for number, cell in numbered if cell["cell_type"] == "code"}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        debug.show_error(f"read {path}", error)
        raise Unreadable("it is not a notebook of format 4") from None
    if sum(map(len, cells.values())) > document.MAX_BYTES:
        raise Unreadable(f"its code is larger than {document.MAX_BYTES // 10**6} MB")
    return Notebook(path, cells)


def _as_python(cell: str) -> str:
    """The cell with IPython's own syntax blanked, line for line."""
    if cell.lstrip().startswith("%%") and not _PYTHON_CELL_MAGIC.match(cell):
        return ""
    lines = [line.rstrip("\r\n") for line in document.split_lines(cell)]
    while True:
        try:
            document.parse("\n".join(lines))
            return "\n".join(lines)
        except Unreadable as error:
            # Only a line that Python refuses: `% 2` may also continue an expression.
            index = min(error.line, len(lines)) - 1
            magic = _MAGIC.match(lines[index])
            if not magic:
                raise
            continued = lines[index].endswith("\\")
            lines[index] = magic["indent"] + (f"{magic['targets']} = None" if magic["targets"] else "pass")
            while continued and index + 1 < len(lines):
                index += 1
                continued, lines[index] = lines[index].endswith("\\"), ""
