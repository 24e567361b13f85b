"""A finding, with its places found in the source."""

import ast
import functools
from collections.abc import Iterable

from samedevice.fix.edit_sites import EditSite
from samedevice.fix.workspace import Workspace
from samedevice.model.devices import FIRST_GPU, MPS, Device
from samedevice.model.findings import Finding, RemarkKind, Variable, VariableKind
from samedevice.model.places import Place, Span
from samedevice.pytorch import messages
from samedevice.syntax import nodes
from samedevice.syntax.document import Document

_OPERATIONS = (ast.Call, ast.BinOp, ast.Compare, ast.AugAssign)


class LocatedBug:
    """What a remedy works from. Places in libraries, in lifted tests and in uneditable files give no site."""

    def __init__(self, finding: Finding, workspace: Workspace) -> None:
        self.finding, self.code, self._workspace = finding, finding.code, workspace
        # Where the stray should be.
        is_on_mac = any(Device.of(argument.device).type == MPS.type for argument in finding.arguments)
        self.wanted = Device.of(finding.wanted_device or (MPS if is_on_mac else FIRST_GPU)).numbered()

    @functools.cached_property
    def failure(self) -> EditSite | None:
        """What the innermost of the user's frames was running."""
        return next(iter(self._sites([self.finding.location])), None)

    @functools.cached_property
    def causes(self) -> list[EditSite]:
        """What is at the finding's cause. That is one site, unless only the line is known."""
        return self._sites([self.finding.cause])

    @functools.cached_property
    def origins(self) -> list[EditSite]:
        """The user's calls that were running when the stray was made, outermost first."""
        return self._sites(self.finding.origin_stack)

    @functools.cached_property
    def frames(self) -> dict[int, EditSite]:
        """What each of the user's frames was running, by its index in the stack."""
        found = {index: self._sites([place]) for index, place in enumerate(self.finding.stack)}
        return {index: sites[0] for index, sites in found.items() if sites}

    @functools.cached_property
    def files(self) -> list[EditSite]:
        """The whole of each file that the finding runs through."""
        sites = (*self.causes, *self.frames.values())
        return list(dict.fromkeys(site.at(site.document.tree) for site in sites))

    @functools.cached_property
    def reading(self) -> messages.Reading:
        """What PyTorch's message tells."""
        error = self.finding.error
        reading = messages.read(error.message) if error else None
        return reading or messages.Reading(self.code)

    @property
    def failed_in_library(self) -> bool:
        return self.finding.location is not self.finding.stack[-1]

    @property
    def is_under_autocast(self) -> bool:
        """Whether the failing line is known to run under autocast."""
        blocks = [switch.at(switch.statement) for switch in self.history(RemarkKind.SWITCH)]
        around = {outer for frame in self.frames.values() for outer in frame.outwards()}
        return self.reading.about_autocast or not around.isdisjoint(blocks)

    def history(self, *kinds: RemarkKind) -> list[EditSite]:
        """The steps of these kinds in the stray's history, and the places of such remarks."""
        remarks = (*self.finding.path, *self.finding.remarks)
        return self._sites(remark.place for remark in remarks if remark.kind in kinds)

    def operands(self, *, stray: bool) -> list[EditSite]:
        """The expressions at the failure that hold the stray, or else those that are well placed."""
        place = self.finding.location
        if place is None or self.failure is None:
            return []
        found = []
        for argument in self.finding.arguments:
            if argument.span and argument.stray == stray:
                found += self._sites_at(place, argument.span)
        return list(dict.fromkeys(found)) or self.holders(self.failure, stray=stray)

    def holders(self, site: EditSite, *, stray: bool = True) -> list[EditSite]:
        """The names within a site that held the stray, or else a well placed value, at the failure."""
        names = {
            variable.name
            for variable in self.variables(site)
            if (variable.stray if stray else self.is_well_placed(variable))
        }
        found = []
        pending = [site.node.iter if isinstance(site.node, ast.For) else site.node]
        for node in pending:  # which grows as it is read
            if nodes.dotted(node) in names:
                found.append(site.at(node))
            else:
                pending += ast.iter_child_nodes(node)
        return found

    def variables(self, site: EditSite, kind: VariableKind | None = None) -> list[Variable]:
        """What the site's function could use at the failure, if it was still running."""
        running = [index for index, frame in self.frames.items() if frame.scope is site.scope]
        usable = [variable for variable in self.finding.variables if variable.frame in running]
        return [variable for variable in usable if kind in (None, variable.kind)]

    def is_well_placed(self, variable: Variable) -> bool:
        """Whether the variable is on the device that the stray should be on."""
        return not variable.stray and Device.of(variable.device).numbered() == self.wanted

    def _sites(self, places: Iterable[Place | None]) -> list[EditSite]:
        sites = (site for place in places if place for site in self._sites_at(place, place.span))
        return list(dict.fromkeys(sites))

    def _sites_at(self, place: Place, span: Span | None) -> list[EditSite]:
        may_be_at_fault = place.user and place.file not in self.finding.test_files
        document = self._workspace.document(place.file) if may_be_at_fault else None
        if document is None or not _is_current(place, document):
            return []
        found = [document.node_around(span)] if span else _operations_on(place.line, document)
        return [EditSite(document, node) for node in found if node]


def _operations_on(line: int, document: Document) -> list[ast.AST]:
    """All that may have been running on a line, for a place that has no columns."""
    starting = [node for node in document.nodes_on(line) if node.lineno == line]
    return [node for node in starting if isinstance(node, _OPERATIONS)] or starting[:1]


def _is_current(place: Place, document: Document) -> bool:
    """Whether the file still reads as it did when the program ran."""
    first = place.span.line if place.span else place.line
    if first > len(document.lines):
        return False
    return place.source is None or place.source.split("\n")[0].strip() == document.lines[first - 1].strip()
