"""Findings for tensors that a CUDA graph has outlived, or has taken back."""

import ast

from samedevice.model.codes import Code
from samedevice.model.findings import Finding, advice, note
from samedevice.model.places import innermost_user
from samedevice.pytorch import incidents
from samedevice.runtime import source
from samedevice.syntax import sites
from samedevice.syntax.sites import Site


def overwritten_output(incident: incidents.OverwrittenOutput) -> Finding:
    what = "gradient" if incident.is_gradient else "result"
    finding = Finding(
        Code.OVERWRITTEN_GRAPH_OUTPUT,
        f"a compiled function's {what} is used after the next step has taken its memory",
        incident.stack,
        cause=incident.made_at,
        cause_text=f"this {what} lies in a CUDA graph's own memory, and is kept without a copy",
        remarks=[note("the next step began here", incident.overwritten_at)],
    )
    if incident.is_gradient:
        finding.remarks.append(
            advice("To accumulate gradients, give each parameter a `.grad` of zeros before the first step.")
        )
    return finding


def stale_input(incident: incidents.StaleGraphInput) -> Finding:
    stack = [position.place for position in incident.stack]
    captured_at = innermost_user(incident.captured_at)
    if incident.name:
        fate = "memory that has been freed" if incident.is_freed else "the old one"
        message = f"`{incident.name}` is no longer the tensor that was captured, and the replay uses {fate}"
    else:
        message = "the replay uses a tensor that has been freed since it was captured"
    finding = Finding(Code.STALE_GRAPH_INPUT, message, stack)
    if rebinding := _rebinding(incident):
        finding.cause, finding.cause_text = rebinding.place, "this lets go of the tensor that the graph uses"
        finding.remarks.append(note("the graph was captured here", captured_at and captured_at.place))
    elif captured_at:
        finding.cause = captured_at.place
        finding.cause_text = "the graph was captured here, and keeps none of its inputs alive"
    return finding


def _rebinding(incident: incidents.StaleGraphInput) -> Site | None:
    """The target of the statement that gave the name its new value, or deleted it."""
    if not incident.name:
        return None
    wanted = _last_step(incident.name)
    targets = [
        site
        for document in source.user_documents([*incident.captured_at, *incident.new_made_at, *incident.stack])
        for site in sites.sites_of(document, ast.Name, ast.Attribute, ast.Subscript)
        if not isinstance(site.node.ctx, ast.Load) and _last_step(site.text) == wanted
    ]
    making_new = {site.statement for site in source.user_sites(incident.new_made_at)}
    replaying = list(source.user_sites(reversed(incident.stack)))
    ahead_of_replay = [
        target
        for replay in replaying
        for target in sorted(targets, key=lambda target: -target.node.lineno)
        if target.scope is replay.scope and target.node.lineno < replay.node.lineno
    ]
    captures = list(source.user_sites(incident.captured_at))
    candidates = [
        *(target for target in targets if target.statement in making_new),
        *ahead_of_replay,
        *targets,
    ]
    return next((target for target in candidates if not _is_set_up(target, captures)), None)


def _is_set_up(target: Site, captures: list[Site]) -> bool:
    """Whether the statement stands before the capture, in a function that led to it."""
    return any(target.scope is site.scope and target.node.lineno < site.node.lineno for site in captures)


def _last_step(name: str) -> str:
    """`ids` for `self.ids` and for `inputs["ids"]`, since other functions reach it by other ways."""
    return name.replace("[", ".").rpartition(".")[2].strip("]\"'")
