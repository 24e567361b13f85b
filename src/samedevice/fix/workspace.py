"""The user's files as they would be after some changes."""

import difflib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from samedevice.errors import SetupError
from samedevice.files import replace_atomically
from samedevice.model.findings import Edit
from samedevice.syntax import document
from samedevice.syntax.document import Document, Unreadable


@dataclass(frozen=True, order=True)
class Splice:
    """Characters `start` to `end` of a file, and what replaces them."""

    path: str
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Change:
    description: str
    splices: Sequence[Splice]
    needs_follow_up: bool = False  # it leaves something on the CPU that a second change must move


class Workspace:
    def __init__(self) -> None:
        self.edited: dict[str, Document] = {}
        self.originals: dict[str, Document] = {}  # these two are shared with every derived workspace
        self.refusals: dict[str, str] = {}

    def document(self, file: str) -> Document | None:
        """The file, unless it cannot be edited."""
        path = os.path.realpath(file)
        if path not in self.originals and path not in self.refusals and os.path.isfile(path):
            try:
                self.originals[path] = _read(path)
            except Unreadable as error:
                self.refusals[path] = str(error)
        return self.edited.get(path) or self.originals.get(path)

    def after(self, change: Change) -> "Workspace | None":
        """None if the change does nothing, contradicts itself or would not compile."""
        result = Workspace()
        result.edited, result.originals, result.refusals = dict(self.edited), self.originals, self.refusals
        for path in {splice.path for splice in change.splices}:
            before = self.edited.get(path) or self.originals[path]
            text = _apply(before.text, [splice for splice in change.splices if splice.path == path])
            if text is None or text == before.text:
                return None
            try:
                text.encode(before.encoding)
                result.edited[path] = Document(path, text, before.encoding)
            except (Unreadable, UnicodeError):
                return None
        return result if change.splices else None

    def contents(self) -> dict[str, bytes]:
        return {path: _encoded(each) for path, each in sorted(self.edited.items())}

    def write(self) -> None:
        """Replace the user's files. None is touched unless all are still as they were when they were read."""
        try:
            for path in self.edited:
                if Path(path).read_bytes() != _encoded(self.originals[path]):
                    raise SetupError(f"{path} has changed since the program ran, so nothing was written")
                if not (os.access(path, os.W_OK) and os.access(os.path.dirname(path), os.W_OK)):
                    raise SetupError(f"{path} or its folder is read-only, so nothing was written")
            for path, content in self.contents().items():
                replace_atomically(Path(path), content)
        except OSError as error:
            raise SetupError(f"cannot write {path}: {error.strerror}") from None

    def edits(self) -> list[Edit]:
        found = []
        for path in sorted(self.edited):
            for start, end, new_start, new_end in self._differences(path):
                old, new = self.originals[path].lines[start:end], self.edited[path].lines[new_start:new_end]
                found.append(Edit(path, start + 1, end, "".join(old), "".join(new)))
        return found

    def original_line(self, file: str, line: int) -> int:
        """Where a line was before any change. One that a change wrote counts as the line it replaced."""
        shift = 0
        for start, end, new_start, new_end in self._differences(os.path.realpath(file)):
            if new_start < line <= new_end:
                return min(start + line - new_start, max(end, start + 1))
            if line > new_end:
                shift = end - new_end
        return line + shift

    def original_column(self, file: str, line: int, column: int) -> int:
        path = os.path.realpath(file)
        if not self.wrote(file, line):
            return column
        old = "".join(self.originals[path].lines[self.original_line(file, line) - 1 :][:1])
        matcher = difflib.SequenceMatcher(None, old, self.edited[path].lines[line - 1], autojunk=False)
        for tag, start, _, new_start, new_end in matcher.get_opcodes():
            if column < new_end:
                return start + (column - new_start if tag == "equal" else 0)
        return column

    def wrote(self, file: str, line: int) -> bool:
        return any(start < line <= end for _, _, start, end in self._differences(os.path.realpath(file)))

    def diff(self) -> bytes:
        """A patch in the files' own encodings and line endings, with paths from the working folder."""
        rows: list[bytes] = []
        for path, content in self.contents().items():
            name = os.fsencode(os.path.relpath(path))
            tab = b"\t" * (b" " in name)  # how `patch` knows where such a name ends
            old, new = _patch_lines(_encoded(self.originals[path])), _patch_lines(content)
            rows += difflib.diff_bytes(difflib.unified_diff, old, new, b"a/" + name + tab, b"b/" + name + tab)
        return b"".join(
            row if row.endswith(b"\n") else row + b"\n\\ No newline at end of file\n" for row in rows
        )

    def _differences(self, path: str) -> Iterator[tuple[int, int, int, int]]:
        if path in self.edited:
            matcher = difflib.SequenceMatcher(None, self.originals[path].lines, self.edited[path].lines)
            yield from (code[1:] for code in matcher.get_opcodes() if code[0] != "equal")


def _encoded(source: Document) -> bytes:
    return source.text.encode(source.encoding)


def _read(path: str) -> Document:
    content = document.read_limited(path)
    text, encoding = document.decode(content)
    if text.encode(encoding) != content:
        raise Unreadable(f"writing it back as {encoding} would change other bytes")
    return Document(path, text, encoding)


def _apply(text: str, splices: list[Splice]) -> str | None:
    pieces, position = [], 0
    for splice in sorted(dict.fromkeys(splices), key=lambda each: (each.start, each.end)):
        if splice.start < position:
            return None
        pieces += [text[position : splice.start], splice.text]
        position = splice.end
    return "".join(pieces) + text[position:]


def _patch_lines(content: bytes) -> list[bytes]:
    *whole, last = content.split(b"\n")
    return [line + b"\n" for line in whole] + [last] * bool(last)
