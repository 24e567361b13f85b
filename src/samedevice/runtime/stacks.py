"""Turning Python's frames into places, and deciding which are the user's."""

import functools
import itertools
import linecache
import opcode
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from types import CodeType, FrameType, SimpleNamespace, TracebackType
from typing import Any

from samedevice.model.findings import Place, Span

_OURS = os.path.dirname(os.path.dirname(os.path.realpath(__file__))) + os.sep
_GENERATED = ("<frozen ", "<eval_with_key", "<ast>", "<__array_function__", "<decorator-gen")
# Python gives these instructions the span of their whole statement, with its body.
_SPAN_A_BLOCK = ("GET_ITER", "FOR_ITER", "BEFORE_WITH")

# Notebook cells by their code's file name, as the user knows them.
cell_labels: dict[str, str] = {}


@functools.cache
def is_ours(filename: str) -> bool:
    return os.path.realpath(filename).startswith(_OURS)


@functools.cache
def is_users(filename: str) -> bool:
    """False for the standard library, installed packages and their scripts, and samedevice."""
    if filename.startswith("<"):
        return not filename.startswith(_GENERATED)
    path = os.path.realpath(filename)
    installed = (os.path.realpath(sysconfig.get_path(name)) + os.sep for name in ("stdlib", "scripts"))
    in_packages = {"site-packages", "dist-packages"} & set(path.split(os.sep))
    return not (in_packages or path.startswith((_OURS, *installed)))


def file_label(filename: str) -> str:
    """What a place calls the file."""
    return cell_labels.get(filename) or (filename if filename.startswith("<") else os.path.abspath(filename))


def place_at(code: CodeType, offset: int) -> Place:
    """The place of the instruction at `offset`, which is a frame's `f_lasti`."""
    name = code.co_filename
    line = next((n for start, end, n in code.co_lines() if start <= offset < end and n), code.co_firstlineno)
    lines = linecache.getlines(name)
    span = _span(code, offset, lines)
    first, last = (span.line, span.end_line) if span else (line, line)
    return Place(
        file=file_label(name),
        line=line,
        function=getattr(code, "co_qualname", code.co_name),
        user=is_users(name),
        span=span,
        source="".join(lines[first - 1 : last]).rstrip("\n") or None,
    )


def _span(code: CodeType, offset: int, lines: list[str]) -> Span | None:
    if offset < 0 or opcode.opname[code.co_code[offset]] in _SPAN_A_BLOCK:
        return None
    if sys.version_info >= (3, 11):
        return span_in(lines, *next(itertools.islice(code.co_positions(), offset // 2, None)))
    import executing  # Python 3.10 records no columns

    line = next(n for start, end, n in code.co_lines() if start <= offset < end)
    frame: Any = SimpleNamespace(f_code=code, f_lasti=offset, f_lineno=line, f_globals={}, f_locals={})
    node = executing.Source.executing(frame).node
    return node and span_in(lines, node.lineno, node.end_lineno, node.col_offset, node.end_col_offset)


def span_in(
    lines: list[str], line: int | None, end_line: int | None, column: int | None, end_column: int | None
) -> Span | None:
    """The span for Python's own coordinates, whose columns count UTF-8 bytes."""
    if not line or not end_line or column is None or end_column is None or end_line > len(lines):
        return None

    def characters(number: int, utf8_bytes: int) -> int:
        return len(lines[number - 1].encode(errors="replace")[:utf8_bytes].decode(errors="ignore"))

    return Span(line, characters(line, column), end_line, characters(end_line, end_column))


def _places(positions: Iterable[tuple[CodeType, int]]) -> list[Place]:
    return [place_at(code, offset) for code, offset in positions if not is_ours(code.co_filename)]


def traceback_stack(entry: TracebackType | None) -> list[Place]:
    """The places of a traceback, outermost first, without samedevice's own."""
    positions = []
    while entry:
        positions.append((entry.tb_frame.f_code, entry.tb_lasti))
        entry = entry.tb_next
    return _places(positions)


def current_stack(frame: FrameType | None = None) -> list[Place]:
    """The places of this thread's stack, outermost first, without samedevice's own."""
    frames = [each for each, _ in traceback.walk_stack(frame or sys._getframe(1))]
    return _places((each.f_code, each.f_lasti) for each in reversed(frames))


def current_user_place() -> Place | None:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if is_users(frame.f_code.co_filename):
            return place_at(frame.f_code, frame.f_lasti)
    return None
