"""A finding, with its places found in the source."""

import ast
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from samedevice.fix.editor import Editor
from samedevice.fix.workspace import Workspace
from samedevice.model.findings import Finding, Variable
from samedevice.model.places import Place, Span
from samedevice.syntax import nodes
from samedevice.syntax.classes import Classes
from samedevice.syntax.document import Document


class File:
    def __init__(self, document: Document) -> None:
        self.document, self.editor, self.classes = document, Editor(document), Classes(document)


@dataclass(frozen=True)
class Site:
    """A node of the user's own code."""

    file: File
    node: Any

    @property
    def document(self) -> Document:
        return self.file.document

    @property
    def editor(self) -> Editor:
        return self.file.editor

    @property
    def text(self) -> str:
        return self.editor.text(self.node)

    @property
    def callee(self) -> str:
        return self.document.callee(self.node)

    @property
    def parent(self) -> Any:
        return self.document.parents[self.node]

    @property
    def statement(self) -> ast.stmt:
        return self.document.statement_of(self.node)

    @property
    def scope(self) -> ast.AST:
        return self.document.scope_of(self.node)

    @property
    def module_class(self) -> ast.ClassDef | None:
        """The class around this site, if it may be a module: one with a base from another file may."""
        owner = self.document.class_of(self.node)
        return owner if owner and self.file.classes.outside_bases(owner) else None

    def at(self, node: ast.AST) -> "Site":
        return Site(self.file, node)

    def calls(self) -> list["Site"]:
        """The calls within this node, outermost first."""
        return [self.at(each) for each in ast.walk(self.node) if isinstance(each, ast.Call)]


class Scene:
    def __init__(self, finding: Finding, workspace: Workspace) -> None:
        self.finding, self._workspace = finding, workspace
        self._files: dict[Document, File] = {}

    def sites(self, places: Iterable[Place | None]) -> list[Site]:
        return list(
            dict.fromkeys(site for place in places if place for site in self._find(place, place.span))
        )

    def history(self, *kinds: str) -> list[Site]:
        """The steps of these kinds in the stray's history, and the places of such remarks."""
        return self.sites(
            each.place for each in self.finding.path + self.finding.remarks if each.kind in kinds
        )

    @functools.cached_property
    def causes(self) -> list[Site]:
        return self.sites([self.finding.cause])

    @functools.cached_property
    def origins(self) -> list[Site]:
        """The user's calls that were running when the stray was made, outermost first."""
        return self.sites(self.finding.origin_stack)

    @functools.cached_property
    def frames(self) -> dict[int, Site]:
        """What each of the user's frames was running, by its index in the stack."""
        found = {index: self.sites([place]) for index, place in enumerate(self.finding.stack)}
        return {index: sites[0] for index, sites in found.items() if sites}

    @functools.cached_property
    def failure(self) -> Site | None:
        return next(iter(self.sites([self.finding.location])), None)

    @functools.cached_property
    def files(self) -> list[Site]:
        """The whole of each file that the finding runs through."""
        return list(
            dict.fromkeys(each.at(each.document.tree) for each in (*self.causes, *self.frames.values()))
        )

    @property
    def error_text(self) -> str:
        return self.finding.error.message if self.finding.error else ""

    def operands(self, *, stray: bool) -> list[Site]:
        """The expressions at the failure that hold the stray, or else those that are well placed."""
        place = self.finding.location
        if place is None or self.failure is None:
            return []
        spans = [each.span for each in self.finding.arguments if each.span and each.stray == stray]
        found = [site for span in spans for site in self._find(place, span)]
        return list(dict.fromkeys(found)) or self.holders(self.failure, stray=stray)

    def holders(self, site: Site, *, stray: bool = True) -> list[Site]:
        """The names within a site that held the stray, or else a well placed value, at the failure."""
        names = {
            each.name for each in self.variables(site) if (each.stray if stray else self.is_well_placed(each))
        }
        found = []
        pending = [site.node.iter if isinstance(site.node, ast.For) else site.node]
        for node in pending:
            if nodes.dotted(node) in names:
                found.append(site.at(node))
            else:
                pending += ast.iter_child_nodes(node)
        return found

    def variables(self, site: Site) -> list[Variable]:
        """What the site's function could use at the failure, if it was still running."""
        running = [index for index, frame in self.frames.items() if frame.scope is site.scope]
        return [each for each in self.finding.variables if each.frame in running]

    def is_well_placed(self, variable: Variable) -> bool:
        return not variable.stray and _indexed(variable.device) == self.wanted

    @property
    def wanted(self) -> str:
        return _indexed(self.finding.wanted_device) or "cuda:0"

    def _find(self, place: Place, span: Span | None) -> Iterator[Site]:
        document = self._workspace.document(place.file) if place.user else None
        if document is None or not _is_current(place, document):
            return
        if document not in self._files:
            self._files[document] = File(document)
        line = span.line if span else place.line
        nodes: list[Any] = [each for each in document.parents if isinstance(each, ast.expr | ast.stmt)]
        near = [each for each in nodes if each.lineno <= line <= each.end_lineno]
        if span:
            # Python starts the span of a method call that spreads over lines at the method's name.
            start, end = (span.line, span.column), (span.end_line, span.end_column)
            extents = {node: document.span(node) for node in near}
            around = [
                n
                for n, s in extents.items()
                if (s.line, s.column) <= start and (s.end_line, s.end_column) >= end
            ]
            found = around[-1:]
        else:  # Python 3.10 knows only the line
            starting = [each for each in near if each.lineno == line]
            found = [
                each
                for each in starting
                if isinstance(each, ast.Call | ast.BinOp | ast.Compare | ast.AugAssign)
            ]
            found = found or starting[:1]
        yield from (Site(self._files[document], node) for node in found)


def _indexed(device: str | None) -> str | None:
    return "cuda:0" if device == "cuda" else device


def _is_current(place: Place, document: Document) -> bool:
    """Whether the file still reads as it did when the program ran."""
    first = place.span.line if place.span else place.line
    if first > len(document.lines):
        return False
    return place.source is None or place.source.split("\n")[0].strip() == document.lines[first - 1].strip()
