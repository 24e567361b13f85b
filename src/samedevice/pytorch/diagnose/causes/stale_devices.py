"""An attribute such as `self.device`, which still names the device that its object began on."""

import ast
import inspect
from types import CodeType
from typing import Any

import torch

from samedevice.model.codes import Code
from samedevice.model.findings import Remark, RemarkKind
from samedevice.pytorch.diagnose.causes import modules
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence, methods_of, stores_of
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.holders import Link
from samedevice.runtime import source
from samedevice.runtime.objects import UNKNOWN, attributes_of, evaluate, is_a
from samedevice.runtime.stacks import Position
from samedevice.syntax import nodes
from samedevice.syntax.sites import Site

_INSTRUCTION_BYTES = 2


def explain(evidence: Evidence, attribute: Site, position: Position) -> Cause | None:
    """The line that set the attribute which the code at `position` read, if it is out of date."""
    for owner in _owners(evidence, attribute, position):
        name = _stored_name(owner, attribute.node.attr)
        is_stale = name is not None and _is_stale(evidence, owner, name)
        statement = evidence.assignment(Link(owner, f".{name}")) if is_stale else None
        if name and statement:
            why = "a move changes a module's tensors, and none of its other attributes"
            return Cause(
                Code.STALE_DEVICE,
                statement.place,
                f"`{attribute.text}` was set here, and does not follow the tensors",
                [Remark(RemarkKind.STALE_DEVICE, why, statement.place)],
                modules.moved_step(evidence.module_move),
                group=(type(owner), name),
                owner=owner,
                attribute=name,
            )
    return None


def _owners(evidence: Evidence, attribute: Site, position: Position) -> list[Any]:
    """The object that has the attribute. If the method has returned, any that it may have been called on."""
    if frame := evidence.failure.frame_of(position.code):
        return [evaluate(attribute.node.value, frame)]
    first, *path = nodes.dotted(attribute.node.value).split(".")
    kinds = {type(value) for value in evidence.holders.objects} if first == "self" else ()
    with_method = {
        kind for kind in kinds if any(_holds(method, position.code) for method in methods_of(kind))
    }
    owners = [value for value in evidence.holders.objects if type(value) in with_method]
    for name in path:
        owners = [attributes_of(owner).get(name, UNKNOWN) for owner in owners]
    return owners


def _holds(function: CodeType, code: CodeType) -> bool:
    """Whether the code is the function's own, or that of a comprehension or a function within it."""
    inner = (constant for constant in function.co_consts if isinstance(constant, CodeType))
    return function is code or any(_holds(part, code) for part in inner)


def _stored_name(owner: Any, name: str) -> str | None:
    """The attribute's own name, or `_device` for a property that returns `self._device`."""
    if name in attributes_of(owner):
        return name
    member = inspect.getattr_static(type(owner), name, None)
    getter = getattr(member.fget, "__code__", None) if type(member) is property else None
    if getter is None:
        return None
    last_statement = source.site_at(Position(getter, len(getter.co_code) - _INSTRUCTION_BYTES))
    returned = last_statement.statement if last_statement else None
    stored = nodes.own_attribute(returned.value) if isinstance(returned, ast.Return) else ""
    return stored if stored in attributes_of(owner) else None


def _is_stale(evidence: Evidence, owner: Any, name: str) -> bool:
    """It is not if the object has simply never been moved, and a move would have kept the attribute true."""
    value, wanted = attributes_of(owner)[name], evidence.strays.wanted
    if type(value) not in (str, int, torch.device) or wanted is None or str(value) == str(wanted):
        return False
    weights = operands.of_module(owner) if is_a(owner, torch.nn.Module) else []
    state = [*weights, *operands.within(*attributes_of(owner).values())]
    if any(tensor.device == wanted for tensor in state):
        return True
    return not weights and len({store.code for store in stores_of(type(owner), name)}) == 1
