"""Whether a tensor has half precision only because the machine has a GPU, and what gave it that.

Origins tell which call made the first half-precision tensor of a history. The source around that call tells
whether a machine without a GPU would have done the same.
"""

import ast
from collections.abc import Iterator
from typing import NamedTuple

import torch

from samedevice.model import ownership
from samedevice.model.findings import Remark, RemarkKind
from samedevice.model.places import innermost_user
from samedevice.pytorch import gpu
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.tracking import origins
from samedevice.pytorch.tracking.operands import Operand
from samedevice.pytorch.tracking.origins import Step
from samedevice.runtime import source
from samedevice.runtime.stacks import Position
from samedevice.syntax import definitions, gpu_conditions, handlers, nodes, torch_api
from samedevice.syntax.document import Function
from samedevice.syntax.sites import Site


class Narrowing(NamedTuple):
    """A change to half precision that does not happen without a GPU."""

    stack: list[Position]
    by_autocast: bool
    dtype_without_gpu: torch.dtype = torch.float32

    @property
    def position(self) -> Position | None:
        return innermost_user(self.stack)

    def remarks(self) -> list[Remark]:
        """Where it happened, and where autocast was turned on."""
        text = "autocast gave half precision here" if self.by_autocast else "it got half precision here"
        found = [Remark(RemarkKind.NARROWED, text, self.position.place)] if self.position else []
        return found + (autocast_remarks(self.stack) if self.by_autocast else [])


def autocast_remarks(stack: list[Position]) -> list[Remark]:
    switch = _autocast_around(stack)
    return [Remark(RemarkKind.SWITCH, "autocast is turned on here", switch.place)] if switch else []


def narrowed_operands(failure: Failure) -> dict[Operand, Narrowing]:
    """The failure's operands that would not have their half precision without a GPU."""
    found = {}
    for operand in failure.operands:
        if operand.is_half_precision:
            step = operand.origin.narrowed if operand.origin else None
            # A gradient has no origin. Its dtype is that of a tensor of the forward pass.
            if narrowing := (of_step(step, failure) if step else any_narrowing(failure)):
                found[operand] = narrowing
    return found


def of_running_autocast(failure: Failure) -> Narrowing | None:
    """For an operator that autocast narrows within, although it is given only float32."""
    return _by_autocast(failure.stack) if gpu.is_under_autocast() else None


def any_narrowing(failure: Failure) -> Narrowing | None:
    """The first of the whole process, for a tensor whose own history does not tell."""
    steps = (step for step in origins.all_steps() if step.narrows and step.by_program)
    return next(filter(None, (_own_narrowing(step, failure) for step in steps)), None)


def of_step(step: Step, failure: Failure) -> Narrowing | None:
    """What a narrowing call amounts to, unless a machine without a GPU would make it too."""
    if narrowing := _own_narrowing(step, failure):
        return narrowing
    calls = [] if step.narrows_by_autocast else _calls_of(step)
    follows_tensor = any(
        isinstance(dtype.node, ast.Attribute) and dtype.node.attr == "dtype"
        for call in calls
        for dtype in _dtypes_given_to(call)
    )
    return any_narrowing(failure) if follows_tensor else None


def _own_narrowing(step: Step, failure: Failure) -> Narrowing | None:
    if step.narrows_by_autocast:
        return _by_autocast(step.stack)
    # What guards the failure too, such as a test for a GPU around the whole program, chose no dtype.
    around_failure = {outer.node for site in source.user_sites(failure.stack) for outer in site.outwards()}
    for call in _calls_of(step):
        is_guarded = not around_failure.issuperset(gpu_conditions.guards_of(call))
        if is_guarded or any(map(gpu_conditions.depends_on_gpu, _dtypes_given_to(call))):
            return Narrowing(step.stack, by_autocast=False)
    return None


def _calls_of(step: Step) -> list[Site]:
    """The user's calls that led to a step, and the one in a library that made it, if it was a library's."""
    outside_torch = [
        position
        for position in step.stack
        if position.user or ownership.library_of(position.code.co_filename)
    ]
    chosen = [position for position in outside_torch[:-1] if position.user] + outside_torch[-1:]
    return [site for site in map(source.site_at, chosen) if site and isinstance(site.node, ast.Call)]


def _dtypes_given_to(call: Site) -> list[Site]:
    given = [value for value in call.node.args if _may_be_dtype(call, value)]
    given += [keyword.value for keyword in call.node.keywords if "dtype" in (keyword.arg or "")]
    return list(map(call.at, given))


def _may_be_dtype(call: Site, value: ast.expr) -> bool:
    """Whether the expression, or what the file gives to its name, plainly has a dtype in it."""
    values = [value, *definitions.values_given_to(definitions.name_read_by(value) or "?", call.document)]
    branches = [part for each in values for part in ([each.body] if isinstance(each, ast.IfExp) else [each])]
    return any(torch_api.is_dtype(call.document, branch) for branch in branches)


def _by_autocast(stack: list[Position]) -> Narrowing | None:
    """An autocast that the user's source does not show is a library's, and is taken to be for the GPU."""
    switch = _autocast_around(stack)
    if switch is None or gpu_conditions.is_on_for_gpu_only(switch):
        return Narrowing(stack, by_autocast=True)
    if nodes.keyword(switch.node, "dtype") or len(switch.node.args) > 1:
        return None
    return Narrowing(stack, by_autocast=True, dtype_without_gpu=torch.bfloat16)  # the CPU's default


def _autocast_around(stack: list[Position]) -> Site | None:
    """The user's innermost call of `autocast` whose block or function was running."""
    for site in source.user_sites(reversed(stack)):
        for manager in _managers_around(site):
            for call in manager.calls():
                if nodes.called_name(call.node) == "autocast":
                    return call
    return None


def _managers_around(site: Site) -> Iterator[Site]:
    """The context managers and decorators around a site, and what their names stand for."""
    decorators = site.scope.decorator_list if isinstance(site.scope, Function) else []
    for manager in (*handlers.managers_around(site), *decorators):
        yield site.at(manager)
        if name := definitions.name_read_by(manager):
            yield from map(site.at, definitions.values_given_to(name, site.document))
