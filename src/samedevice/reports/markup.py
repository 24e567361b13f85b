"""Building HTML in which a plain string is always text."""

import html
from collections.abc import Iterable

from rich.text import Text

from samedevice.reports.escaping import visible

_INLINE_ELEMENTS = ("span", "code", "a", "td", "th", "b")


class Markup(str):
    """HTML that we built, as opposed to text that must be escaped."""


def escape(text: str) -> Markup:
    """Text as HTML. `Markup` is HTML already, and stays as it is."""
    return text if isinstance(text, Markup) else Markup(html.escape(visible(text)))


def tag(name: str, *children: str, **attributes: object) -> Markup:
    """An element. `name` may end in classes, as in `span.device.cpu`. False leaves an attribute out."""
    name, *classes = name.split(".")
    if classes:
        attributes = {"class": " ".join(classes), **attributes}
    listed = "".join(_attribute(key, value) for key, value in attributes.items() if value is not False)
    line_break = "" if name in _INLINE_ELEMENTS else "\n"
    return Markup(f"<{name}{listed}>{''.join(map(escape, children))}</{name}>{line_break}")


def _attribute(key: str, value: object) -> str:
    text = "" if value is True else escape(str(value))
    return f' {key.replace("_", "-")}="{text}"'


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
