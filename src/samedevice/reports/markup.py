"""Building HTML in which a plain string is always text."""

import html
from collections.abc import Iterable

from rich.text import Text

from samedevice.reports.words import visible


class Markup(str):
    """HTML that we built, as opposed to text that must be escaped."""


def escape(text: str) -> Markup:
    return text if isinstance(text, Markup) else Markup(html.escape(visible(text)))


def tag(name: str, *children: str, **attributes: object) -> Markup:
    """An element. `name` may end in classes, as in `span.device.cpu`. False leaves an attribute out."""
    name, *classes = name.split(".")
    listed = "".join(
        f' {key.replace("_", "-")}="{escape("" if value is True else str(value))}"'
        for key, value in {"class": " ".join(filter(None, classes)) or False, **attributes}.items()
        if value is not False
    )
    line_break = "\n" * (name not in ("span", "code", "a", "td", "th", "b"))
    return Markup(f"<{name}{listed}>{''.join(map(escape, children))}</{name}>{line_break}")


def prose(text: str) -> Markup:
    """A sentence, with what it has in backticks set as code."""
    parts = text.split("`") if text.count("`") % 2 == 0 else [text]
    return Markup(
        "".join(tag("code", part) if index % 2 else escape(part) for index, part in enumerate(parts))
    )


def styled(lines: Iterable[Text]) -> Markup:
    """Lines as the terminal draws them, with a class for each style. Their styles must not overlap."""
    parts: list[str] = []
    for line in lines:
        position = 0
        for start, end, style in sorted(span for span in line.spans if span.style):
            parts += [line.plain[position:start], tag(f"span.{style}", line.plain[start:end])]
            position = end
        parts += [line.plain[position:], Markup("\n")]
    return tag("pre", *parts[:-1]) if parts else Markup()
