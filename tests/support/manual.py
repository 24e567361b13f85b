"""The manual's pages, and the blocks of code in them."""

from typing import NamedTuple

from markdown_it import MarkdownIt

from support import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


class Sample(NamedTuple):
    command: str
    output: str


def blocks(page):
    """The language and the text of each block. An indented one has the language ""."""
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    return [(token.info, token.content) for token in tokens if token.type in ("fence", "code_block")]


def samples(page):
    """Each command of the page's `console` blocks, with the output that is shown after it."""
    transcript = "".join(text for language, text in blocks(page) if language == "console")
    steps = f"\n{transcript.rstrip()}".split("\n$ ")[1:]
    return [Sample(*f"{step}\n".split("\n", 1)) for step in steps]
