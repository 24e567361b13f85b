"""A piece of the user's source that a repair may change."""

import ast
import functools
from collections.abc import Iterable

from samedevice.fix.editor import Editor
from samedevice.syntax.classes import Classes
from samedevice.syntax.document import Document, Function
from samedevice.syntax.sites import Site


class EditSite(Site):
    """A site, with the means to edit its file."""

    @property
    def editor(self) -> Editor:
        return Editor(self.document)

    @property
    def classes(self) -> Classes:
        return _classes_of(self.document)

    @property
    def module_class(self) -> ast.ClassDef | None:
        """The class around this site, if it may be a module: one with a base from another file may."""
        owner = self.document.class_of(self.node)
        return owner if owner and self.classes.outside_bases(owner) else None

    @property
    def function_name(self) -> str:
        """That of the function around this site, or else the empty string."""
        return self.scope.name if isinstance(self.scope, Function) else ""

    @property
    def is_top_level(self) -> bool:
        """Whether the site is in no function."""
        return self.scope is self.document.tree

    def calls_in_scope(self) -> "list[EditSite]":
        """The calls in the function around this site, or else in the whole file."""
        return self.at(self.scope).calls()


def calls_in(sites: Iterable[EditSite]) -> list[EditSite]:
    """The calls within any of these sites, each once."""
    return list(dict.fromkeys(call for site in sites for call in site.calls()))


@functools.lru_cache(maxsize=16)
def _classes_of(document: Document) -> Classes:
    return Classes(document)
