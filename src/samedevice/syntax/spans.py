"""From Python's coordinates, whose columns count UTF-8 bytes, to ours, whose columns count characters."""

from collections.abc import Sequence

from samedevice.model.places import Span


def span_in(
    lines: Sequence[str], line: int | None, end_line: int | None, column: int | None, end_column: int | None
) -> Span | None:
    """The span at these coordinates, or None if Python has none or `lines` do not reach that far."""
    if not line or not end_line or column is None or end_column is None or end_line > len(lines):
        return None

    def characters(number: int, utf8_bytes: int) -> int:
        return len(lines[number - 1].encode(errors="replace")[:utf8_bytes].decode(errors="ignore"))

    return Span(line, characters(line, column), end_line, characters(end_line, end_column))
