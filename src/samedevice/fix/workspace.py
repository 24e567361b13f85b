"""The user's files as they would be after some changes."""

import difflib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from samedevice.errors import SetupError
from samedevice.files import replace_safely
from samedevice.runtime import debug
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
    """One way to repair a finding. It may touch several files."""

    description: str
    splices: Sequence[Splice]
    needs_follow_up: bool = False  # it leaves something on the CPU that a second change must move
    parts: Sequence[Sequence[Splice]] = ()  # groups of the splices, each of which may turn out to be needless


class _Difference(NamedTuple):
    """Lines that a change replaced, and those that replace them, as slices of each version's lines."""

    start: int
    end: int
    new_start: int
    new_end: int


class _Step(NamedTuple):
    change: Change
    before: "Workspace"


class Workspace:
    """Files by their real paths. A change gives a new workspace, and only `write` touches the disk."""

    def __init__(self) -> None:
        self.edited: dict[str, Document] = {}
        self._steps: tuple[_Step, ...] = ()  # how it came from the user's files
        # These two are shared with every derived workspace.
        self.originals: dict[str, Document] = {}
        self.refusals: dict[str, str] = {}  # why a file cannot be edited

    def document(self, file: str) -> Document | None:
        """The file, unless it cannot be edited."""
        path = os.path.realpath(file)
        if path not in self.originals and path not in self.refusals and os.path.isfile(path):
            try:
                self.originals[path] = _read(path)
            except Unreadable as error:
                self.refusals[path] = str(error)
        return self.edited.get(path) or self.originals.get(path)

    def _current(self, path: str) -> Document:
        """A file that has been read already, with this workspace's edits."""
        return self.edited.get(path) or self.originals[path]

    def after(self, change: Change) -> "Workspace | None":
        """The files after a change, or None if it does nothing, contradicts itself or would not compile."""
        result = Workspace()
        result.edited, result.originals, result.refusals = dict(self.edited), self.originals, self.refusals
        for path in {splice.path for splice in change.splices}:
            before = self._current(path)
            text = apply_splices(before.text, [splice for splice in change.splices if splice.path == path])
            if text is None or text == before.text:
                return None
            try:
                text.encode(before.encoding)
                result.edited[path] = Document(path, text, before.encoding)
            except (Unreadable, UnicodeError) as error:
                debug.show_error(f"{change.description}, in {path}", error)
                return None
            if text == self.originals[path].text:
                del result.edited[path]
        result._steps = (*self._steps, _Step(change, self))
        return result if change.splices else None

    def without(self, change: Change, part: Sequence[Splice]) -> "Workspace | None":
        """The files with some splices of an earlier change undone, unless a later one has built on them."""
        index = next(index for index, step in enumerate(self._steps) if step.change is change)
        before, undoing = self._steps[index].before, []
        for splice in dict.fromkeys(part):
            old = before._current(splice.path).text[splice.start : splice.end]
            start = splice.start + sum(map(_growth, _applied_before(splice, change.splices)))
            undo: Splice | None = Splice(splice.path, start, start + len(splice.text), old)
            for later in self._steps[index + 1 :]:
                undo = undo and _shifted(undo, later.change.splices)
            if undo is None:
                return None
            undoing.append(undo)
        return self.after(Change(f"undo: {change.description}", undoing))

    def contents(self) -> dict[str, bytes]:
        """The bytes of each edited file."""
        return {path: _encoded(source) for path, source in sorted(self.edited.items())}

    def write(self) -> None:
        """Replace the user's files. None is touched unless all are still as they were when they were read."""
        try:
            for path in self.edited:
                if Path(path).read_bytes() != _encoded(self.originals[path]):
                    raise SetupError(f"{path} has changed since the program ran, so nothing was written")
                if not (os.access(path, os.W_OK) and os.access(os.path.dirname(path), os.W_OK)):
                    raise SetupError(f"{path} or its folder is read-only, so nothing was written")
            for path, content in self.contents().items():
                replace_safely(Path(path), content)
        except OSError as error:
            raise SetupError(f"cannot write {path}: {error.strerror}") from None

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
        """Where a character was in its `original_line`."""
        path = os.path.realpath(file)
        if not self.wrote(file, line):
            return column
        number = self.original_line(file, line)
        old = "".join(self.originals[path].lines[number - 1 : number])
        matcher = difflib.SequenceMatcher(None, old, self.edited[path].lines[line - 1], autojunk=False)
        for tag, start, _, new_start, new_end in matcher.get_opcodes():
            if column < new_end:
                return start + (column - new_start if tag == "equal" else 0)
        return column

    def lines_made_of(self, earlier: "Workspace", path: str, line: int) -> list[int]:
        """What has become of a line of an earlier version: the same text, or else what replaced it."""
        if path not in self.edited:
            return [line]
        old, new = earlier._current(path).lines, self.edited[path].lines
        differences = list(differences_between(old, new))
        replacing = next((found for found in differences if found.start < line <= found.end), None)
        if replacing is None:
            shifts = [found.new_end - found.end for found in differences if found.end < line]
            return [line + (shifts[-1] if shifts else 0)]
        written = [index for found in differences for index in range(found.new_start, found.new_end)]
        moved = [index for index in written if new[index].strip() == old[line - 1].strip()]
        return [index + 1 for index in moved or range(replacing.new_start, replacing.new_end)]

    def wrote(self, file: str, line: int) -> bool:
        """Whether a change wrote this line of the edited file."""
        differences = self._differences(os.path.realpath(file))
        return any(difference.new_start < line <= difference.new_end for difference in differences)

    def diff(self) -> bytes:
        """A patch in the files' own encodings and line endings, with paths from the working folder."""
        rows: list[bytes] = []
        for path, content in self.contents().items():
            name = os.fsencode(os.path.relpath(path))
            tab = b"\t" if b" " in name else b""  # how `patch` knows where such a name ends
            old, new = _patch_lines(_encoded(self.originals[path])), _patch_lines(content)
            rows += difflib.diff_bytes(difflib.unified_diff, old, new, b"a/" + name + tab, b"b/" + name + tab)
        return b"".join(
            row if row.endswith(b"\n") else row + b"\n\\ No newline at end of file\n" for row in rows
        )

    def _differences(self, path: str) -> Iterator[_Difference]:
        if path in self.edited:
            yield from differences_between(self.originals[path].lines, self.edited[path].lines)


def differences_between(old: Sequence[str], new: Sequence[str]) -> Iterator[_Difference]:
    opcodes = difflib.SequenceMatcher(None, old, new).get_opcodes()
    return (_Difference(*lines) for tag, *lines in opcodes if tag != "equal")


def _encoded(source: Document) -> bytes:
    return source.text.encode(source.encoding)


def _read(path: str) -> Document:
    content = document.read_limited(path)
    text, encoding = document.decode(content)
    if text.encode(encoding) != content:
        raise Unreadable(f"writing it back as {encoding} would change other bytes")
    return Document(path, text, encoding)


def apply_splices(text: str, splices: list[Splice]) -> str | None:
    """The text after the splices, or None if two overlap. Those at one position keep their order."""
    pieces, position = [], 0
    for splice in _in_order(splices):
        if splice.start < position:
            return None
        pieces += [text[position : splice.start], splice.text]
        position = splice.end
    return "".join(pieces) + text[position:]


def _in_order(splices: Sequence[Splice]) -> list[Splice]:
    return sorted(dict.fromkeys(splices), key=lambda splice: (splice.start, splice.end))


def _applied_before(splice: Splice, splices: Sequence[Splice]) -> list[Splice]:
    ordered = _in_order([other for other in splices if other.path == splice.path])
    return ordered[: ordered.index(splice)]


def _growth(splice: Splice) -> int:
    return len(splice.text) - (splice.end - splice.start)


def _shifted(splice: Splice, others: Sequence[Splice]) -> Splice | None:
    """Where a splice lies once the others have been applied, or None if one of them overlaps it."""
    nearby = [other for other in dict.fromkeys(others) if other.path == splice.path]
    if any(other.start < splice.end and splice.start < other.end for other in nearby):
        return None
    shift = sum(_growth(other) for other in nearby if other.end <= splice.start)
    return Splice(splice.path, splice.start + shift, splice.end + shift, splice.text)


def _patch_lines(content: bytes) -> list[bytes]:
    """Lines as `patch` counts them, which only a line feed ends."""
    *whole, last = content.split(b"\n")
    lines = [line + b"\n" for line in whole]
    return [*lines, last] if last else lines
