"""Python's stacks: walking them, and turning their frames into places.

A list of frames, positions or places is always outermost first, and has none of samedevice's own.
"""

import bisect
import itertools
import linecache
import opcode
import os
import sys
from collections.abc import Iterator
from types import CodeType, FrameType, SimpleNamespace, TracebackType
from typing import Any, NamedTuple

from samedevice.model import ownership
from samedevice.model.places import Place, Span
from samedevice.syntax.spans import span_in

# Python gives these instructions the span of their whole statement, with its body.
_SPAN_A_BLOCK = ("GET_ITER", "FOR_ITER", "BEFORE_WITH")
_MOST_LINES_WITHOUT_COLUMNS = 10_000  # `executing` compiles the whole file for each node that it tries

_cell_labels: dict[str, str] = {}  # by the file name of a notebook cell's code


class _Tables(NamedTuple):
    """Where a function's instructions are. Python reads these only from the start, and a script is long."""

    code: CodeType
    line_ranges: list[tuple[int, int, int | None]]
    spans: list[tuple[int | None, int | None, int | None, int | None]]


_tables: dict[int, _Tables] = {}  # by the code's id, since its hash takes as long as reading it
_MOST_TABLES = 256


def _tables_of(code: CodeType) -> _Tables:
    tables = _tables.get(id(code))
    if tables is None:
        if len(_tables) >= _MOST_TABLES:
            _tables.clear()
        spans = list(code.co_positions()) if sys.version_info >= (3, 11) else []
        tables = _tables[id(code)] = _Tables(code, list(code.co_lines()), spans)
    return tables


class Position(NamedTuple):
    """One instruction of a function. Unlike a frame, it keeps no variable alive."""

    code: CodeType
    offset: int  # as a frame's `f_lasti`

    @classmethod
    def of(cls, frame: FrameType) -> "Position":
        return cls(frame.f_code, frame.f_lasti)

    @property
    def user(self) -> bool:
        return ownership.may_be_at_fault(self.code.co_filename)

    @property
    def place(self) -> Place:
        filename, line = self.code.co_filename, self._line()
        lines = linecache.getlines(filename)
        span = self._span(lines)
        first, last = (span.line, span.end_line) if span else (line, line)
        return Place(
            file=file_label(filename),
            line=line,
            function=getattr(self.code, "co_qualname", self.code.co_name),
            user=ownership.is_users(filename),
            span=span,
            source="".join(lines[first - 1 : last]).rstrip("\n") or None,
        )

    def _line(self) -> int:
        ranges = _tables_of(self.code).line_ranges
        index = bisect.bisect_right(ranges, self.offset, key=lambda found: found[0]) - 1
        return (index >= 0 and ranges[index][2]) or self.code.co_firstlineno

    def _span(self, lines: list[str]) -> Span | None:
        code, offset = self
        if offset < 0 or opcode.opname[code.co_code[offset]] in _SPAN_A_BLOCK:
            return None
        if sys.version_info >= (3, 11):
            return span_in(lines, *_tables_of(code).spans[offset // 2])
        if len(lines) > _MOST_LINES_WITHOUT_COLUMNS:
            return None
        import executing  # Python 3.10 records no columns, so this works them out from the bytecode

        frame: Any = SimpleNamespace(
            f_code=code, f_lasti=offset, f_lineno=self._line(), f_globals={}, f_locals={}
        )
        node = executing.Source.executing(frame).node
        if node is None:
            return None
        return span_in(lines, node.lineno, node.end_lineno, node.col_offset, node.end_col_offset)


class Frame(NamedTuple):
    """A frame, and where it was when something happened. It may have run on since."""

    live: FrameType
    position: Position

    @property
    def user(self) -> bool:
        return self.position.user


def name_cell(filename: str, label: str) -> None:
    """Have places call a notebook cell's code by the name that the user knows."""
    _cell_labels[filename] = label


def is_cell(filename: str) -> bool:
    return filename in _cell_labels


def file_label(filename: str) -> str:
    """What a place calls the file."""
    if filename in _cell_labels:
        return _cell_labels[filename]
    return filename if filename.startswith("<") else os.path.abspath(filename)


def line_place(filename: str, line: int, function: str) -> Place:
    """The place of a whole line, for a stack that a framework kept without its columns."""
    source = linecache.getline(filename, line).rstrip("\n") or None
    return Place(file_label(filename), line, function, ownership.is_users(filename), source=source)


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    """`frame` and then its callers, ours included."""
    while frame:
        yield frame
        frame = frame.f_back


def is_users(frame: FrameType) -> bool:
    return ownership.is_users(frame.f_code.co_filename)


def is_ours(frame: FrameType) -> bool:
    return ownership.is_ours(frame.f_code.co_filename)


def frames_around(frame: FrameType | None) -> list[Frame]:
    """`frame` and its callers."""
    return [Frame(live, Position.of(live)) for live in outwards(frame) if not is_ours(live)][::-1]


def traceback_frames(error: BaseException) -> list[Frame]:
    """The frames that `error` has passed through so far."""
    return frames_in(error.__traceback__)


def frames_in(entry: TracebackType | None) -> list[Frame]:
    frames = []
    while entry:
        if not is_ours(entry.tb_frame):
            frames.append(Frame(entry.tb_frame, Position(entry.tb_frame.f_code, entry.tb_lasti)))
        entry = entry.tb_next
    return frames


def frames_leading_to(error: BaseException) -> list[Frame]:
    """The traceback. If a library caught the error before it reached the user's code, its callers too."""
    frames = traceback_frames(error)
    if not frames or any(frame.user for frame in frames):
        return frames
    return [*from_first_user(frames_around(frames[0].live.f_back)), *frames]


def from_first_user(frames: list[Frame]) -> list[Frame]:
    """The frames from the user's outermost on, without the launchers and test runners around it."""
    return list(itertools.dropwhile(lambda frame: not frame.user, frames))


def places_of(frames: list[Frame]) -> list[Place]:
    return [frame.position.place for frame in frames]


def traceback_places(error: BaseException) -> list[Place]:
    return places_of(traceback_frames(error))


def current_places() -> list[Place]:
    """The places of this thread's stack."""
    return places_of(frames_around(sys._getframe()))


def current_user_place() -> Place | None:
    """The innermost line of the user's that this thread is running."""
    frame = next(filter(is_users, outwards(sys._getframe())), None)
    return Position.of(frame).place if frame else None
