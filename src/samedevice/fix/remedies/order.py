"""Repairs for an optimizer or a copy that was made before the model moved."""

import ast
from collections.abc import Iterator

from samedevice.fix import bindings
from samedevice.fix.edit_sites import EditSite, calls_in
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.remedies.placing import on_each_device
from samedevice.fix.workspace import Change, Splice
from samedevice.model.findings import RemarkKind, VariableKind
from samedevice.syntax import nodes, torch_api

_SIMPLE_STATEMENTS = (ast.Assign, ast.AnnAssign, ast.Expr)


def create_after_move(bug: LocatedBug) -> Iterator[Change]:
    """Put the statement that builds an optimizer or a copy below the one that moves the model."""
    if any(nodes.is_memoised(cause.scope) for cause in bug.causes):
        return  # whenever it is filled, the cache holds what that line makes
    steps = bug.history(RemarkKind.MADE, RemarkKind.COPIED, RemarkKind.LOADED)
    makers = [*bug.causes, *steps, *reversed(bug.origins)]
    maker_nodes = {maker.node for maker in makers}
    for move in _moves_of_model(bug, makers):
        block = move.editor.block_of(move.statement)
        earlier = block[: block.index(move.statement)]
        for position, statement in reversed(list(enumerate(earlier))):
            if not isinstance(statement, _SIMPLE_STATEMENTS) or maker_nodes.isdisjoint(ast.walk(statement)):
                continue
            postponed = _with_dependants(statement, earlier[position + 1 :])
            if nodes.names_in(move.statement).isdisjoint(_bound_by(postponed)):
                splices = move.editor.move_after(postponed, move.statement)
                yield Change("build it after the model has moved", splices)


def _moves_of_model(bug: LocatedBug, makers: list[EditSite]) -> list[EditSite]:
    """The moves that the run showed, and then those in the source of anything that a maker uses."""
    shown = [*bug.history(RemarkKind.MODULE_MOVED), *bug.causes]
    moves = [site for site in shown if any(torch_api.is_move(call.node) for call in site.calls())]
    for maker in makers:
        moves += _moves_of(nodes.names_in(maker.statement), maker.calls_in_scope())
    return moves


def _moves_of(names: set[str], calls: list[EditSite]) -> list[EditSite]:
    """Those of the calls that move one of these names."""
    moves = (call for call in calls if torch_api.is_move(call.node))
    return [move for move in moves if nodes.dotted(nodes.receiver(move.node)) in names]


def _with_dependants(first: ast.stmt, later: list[ast.stmt]) -> list[ast.stmt]:
    """A statement, and those that use what it binds, such as a scheduler or `load_state_dict`."""
    found = [first]
    for statement in later:
        if _bound_by(found) & nodes.names_in(statement):
            found.append(statement)
    return found


def _bound_by(statements: list[ast.stmt]) -> set[str]:
    parts = (node for statement in statements for node in ast.walk(statement))
    return {nodes.dotted(part) for part in parts if bindings.is_target(part)} - {""}


def move_before_optimizer(bug: LocatedBug) -> Iterator[Change]:
    """Move the model just before its optimizer is built, for when the program does so in another function."""

    def insert_move(use: EditSite, device: str) -> list[Splice]:
        model = use.at(nodes.receiver(use.node))
        return use.editor.insert_before(use.statement, f"{model.text}.to({device})")

    for cause in bug.causes:
        uses = [call for call in cause.calls_in_scope() if nodes.method(call.node) == "parameters"]
        uses = [use for use in uses if use.scope is cause.scope]
        uses.sort(key=lambda use: abs(use.node.lineno - cause.node.lineno))
        description = "move the model to {} before building its optimizer"
        yield from on_each_device(bug, uses[:1], description, insert_move)


def move_optimizer_state(bug: LocatedBug) -> Iterator[Change]:
    """Reload the optimizer's state after the model moves, which puts it where the parameters now are.

    This is for a model that moves after training has begun.
    """
    step = bug.failure
    if step is None or nodes.method(step.node) != "step":
        return
    optimizer = step.at(nodes.receiver(step.node)).text
    reload = f"{optimizer}.load_state_dict({optimizer}.state_dict())"
    models = {variable.name for variable in bug.finding.variables if variable.kind is VariableKind.MODULE}
    for move in (*bug.history(RemarkKind.MODULE_MOVED), *_moves_of(models, calls_in(bug.files))):
        if bindings.is_bound(move, optimizer):
            splices = move.editor.insert_after(move.statement, reload)
            yield Change("move the optimizer's state with the model", splices)
