"""The codes. Each is defined by its page, `pages/CODE.md`: a title, a summary, then `##` sections."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

_PAGES = Path(__file__).with_name("pages")


@dataclass(frozen=True)
class Code:
    name: str
    page: str

    @property
    def summary(self) -> str:
        return " ".join(self.page.split("\n\n")[1].split())

    @property
    def gist(self) -> str:
        """The summary's first sentence."""
        return self.summary.split(". ")[0].removesuffix(".")

    @property
    def remedy(self) -> str:
        return " ".join(self.section("Remedy").split("\n\n")[0].split())

    def section(self, heading: str) -> str:
        found = re.search(rf"^## {heading}\n(.*?)(?=^## |\Z)", self.page, re.MULTILINE | re.DOTALL)
        return found[1].strip() if found else ""


@functools.cache
def names() -> tuple[str, ...]:
    return tuple(sorted(page.stem for page in _PAGES.glob("*.md")))


def lookup(name: str) -> Code | None:
    return Code(name, (_PAGES / f"{name}.md").read_text(encoding="utf-8")) if name in names() else None


def every() -> list[Code]:
    return [code for code in map(lookup, names()) if code]
