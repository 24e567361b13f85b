"""A node of a syntax tree, together with the file that it is in."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from samedevice.model.places import Place, Span
from samedevice.syntax.document import Document

AnySite = TypeVar("AnySite", bound="Site")


@dataclass(frozen=True)
class Site:
    """A handle on a piece of source, from which the pieces in and around it can be reached."""

    document: Document
    node: Any

    def at(self: AnySite, node: ast.AST) -> AnySite:
        """Another node of the same file."""
        return type(self)(self.document, node)

    @property
    def text(self) -> str:
        """The node's source, exactly as it is written."""
        return self.document.text_of(self.node)

    @property
    def span(self) -> Span:
        return self.document.span(self.node)

    @property
    def place(self) -> Place:
        return self.document.place(self.node)

    @property
    def callee(self) -> str:
        """The full name of the imported thing that this node calls, or else the empty string."""
        return self.document.callee(self.node)

    @property
    def parent(self) -> Any:
        return self.document.parents[self.node]

    @property
    def statement(self) -> ast.stmt:
        return self.document.statement_of(self.node)

    @property
    def scope(self) -> ast.AST:
        """The function around this node, or else the whole file."""
        return self.document.scope_of(self.node)

    def outwards(self: AnySite) -> Iterator[AnySite]:
        """This site, and then those around it."""
        yield self
        yield from map(self.at, self.document.ancestors(self.node))

    def enclosing(self: AnySite, kind: Any) -> AnySite | None:
        """The innermost node of that class around this one, or this one itself."""
        return next((site for site in self.outwards() if isinstance(site.node, kind)), None)

    def calls(self: AnySite) -> list[AnySite]:
        """The calls within this node, outermost first."""
        return [self.at(node) for node in ast.walk(self.node) if isinstance(node, ast.Call)]


def sites_of(document: Document, *kinds: type[ast.AST]) -> list[Site]:
    """All the file's nodes of these classes."""
    return [Site(document, node) for kind in kinds for node in document.all(kind)]
