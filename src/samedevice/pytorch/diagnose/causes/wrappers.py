"""Layers and weights that a module reaches through a callable: a closure, a bound method or a cache.

PyTorch cannot see into one. So a move leaves behind what it holds, and `DataParallel` gives every replica the
original.
"""

import ast
import contextlib
import functools
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

import torch

from samedevice.model import ownership
from samedevice.model.codes import Code
from samedevice.model.findings import Remark, RemarkKind, note
from samedevice.model.places import Place, innermost_user
from samedevice.pytorch.diagnose import strays
from samedevice.pytorch.diagnose.causes import modules
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.tracking import operands, switches
from samedevice.pytorch.tracking.holders import Link
from samedevice.pytorch.tracking.members import CACHED_FUNCTION, CONTAINERS, members_of
from samedevice.runtime import stacks
from samedevice.runtime.objects import is_a
from samedevice.runtime.stacks import Position
from samedevice.syntax import nodes

_CALLABLES = (FunctionType, MethodType, functools.partial, CACHED_FUNCTION)
_MAX_DEPTH, _MAX_ITEMS = 4, 64


class _Capture(NamedTuple):
    """A module or a tensor that a callable holds."""

    value: Any
    functions: tuple[CodeType, ...]  # those on the way to it, outermost first


def explain(evidence: Evidence, shallower: Cause) -> Cause | None:
    """The attribute through which a running module has reached one of the operands, if one did."""
    running = _running_modules(evidence.failure)
    in_replica = any(map(strays.is_replica, running))
    if not in_replica and not _is_only_unmoved_part(evidence, shallower, running):
        return None
    suspects = evidence.failure.operands if in_replica else evidence.strays.operands
    for module in reversed([module for module in running if strays.is_replica(module) == in_replica]):
        for name, value in vars(module).items():
            captures = _captured_by(value) if is_a(value, (*_CALLABLES, *CONTAINERS)) else ()
            capture = next((found for found in captures if _has_led_to(found, suspects, evidence)), None)
            if capture and (in_replica or not _is_registered(capture.value, running)):
                link = Link(module, f".{name}")
                place = _place_of(link, capture, evidence)
                describe = _in_replica if in_replica else _hidden_from_move
                return describe(evidence, link, place) if place else None
    return None


def _in_replica(evidence: Evidence, link: Link, place: Place) -> Cause:
    text = f"`{link.attribute}` is bound here to the original module, and each replica calls that one"
    remarks = [note("`DataParallel` copies layers and weights to each GPU, but not what a closure holds")]
    remarks += where_built(evidence.failure)
    return Cause(Code.REPLICA_CLOSURE, place, text, remarks, group=(type(link.holder), link.attribute))


def _hidden_from_move(evidence: Evidence, link: Link, place: Place) -> Cause:
    text = f"`{link.attribute}` holds its module only through this wrapper"
    remarks = [note("what a function or a cache holds is neither moved, trained nor saved with its module")]
    steps = modules.moved_step(evidence.module_move)
    return Cause(Code.UNREGISTERED_MODULE, place, text, remarks, steps, (type(link.holder), link.attribute))


def _running_modules(failure: Failure) -> list[Any]:
    """The modules whose methods are running, outermost first."""
    selves = (
        frame.live.f_locals.get("self")
        for frame in failure.frames
        if "self" in frame.position.code.co_varnames
    )
    return list({id(value): value for value in selves if is_a(value, torch.nn.Module)}.values())


def _is_only_unmoved_part(evidence: Evidence, shallower: Cause, running: list[Any]) -> bool:
    """If the whole model is on the CPU, that is the first thing to mend."""
    if shallower.code not in (Code.MODEL_NOT_MOVED, Code.CREATED_AFTER_MOVE) or not running:
        return False
    own = operands.of_module(running[0])
    return not own or any(weight.device == evidence.strays.wanted for weight in own)


def _is_registered(value: Any, running: list[Any]) -> bool:
    return any(value is module for module in running[0].modules())


def _captured_by(value: Any, functions: tuple[CodeType, ...] = (), depth: int = 0) -> Iterator[_Capture]:
    """What a callable holds, or each callable in a container, such as a module's table of hooks."""
    if is_a(value, (torch.nn.Module, torch.Tensor)):
        yield _Capture(value, functions)
        return
    if type(value) in (FunctionType, MethodType) and hasattr(value, "__code__"):
        functions = (*functions, value.__code__)
    for held in _held_by(value, depth) if depth < _MAX_DEPTH else ():
        yield from _captured_by(held, functions, depth + 1)


def _held_by(value: Any, depth: int) -> Iterator[Any]:
    if is_a(value, CONTAINERS):
        members = (member.value for member in members_of(value, _MAX_ITEMS))
        yield from (member for member in members if depth or type(member) in _CALLABLES)
    elif type(value) is MethodType:
        yield value.__self__
    elif type(value) is functools.partial:
        yield from (value.func, *value.args, *value.keywords.values())
    elif type(value) is CACHED_FUNCTION:
        yield vars(value).get("__wrapped__")
    elif type(value) is FunctionType:
        yield from value.__defaults__ or ()
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # the cell is empty
                yield cell.cell_contents


def _has_led_to(capture: _Capture, suspects: list[operands.Operand], evidence: Evidence) -> bool:
    """Whether a callable that has run holds one of the suspects, or a weight that one was computed from."""
    origins = [suspect.origin for suspect in suspects if suspect.origin]
    ran = [
        *evidence.failure.stack,
        *(place for origin in origins for step in origin.steps for place in step.stack),
    ]
    if capture.functions and not any(position.code in capture.functions for position in ran):
        return False
    is_module = is_a(capture.value, torch.nn.Module)
    weights = operands.of_module(capture.value) if is_module else operands.within(capture.value)
    roots = {root for origin in origins for root in origin.roots}
    memory = {operands.memory_of(suspect.value) for suspect in suspects}
    return any(
        operands.memory_of(weight.value) in memory or (weight.origin and weight.origin.made in roots)
        for weight in weights
    )


def _place_of(link: Link, capture: _Capture, evidence: Evidence) -> Place | None:
    """The statement that sets the attribute, or else the first line of the function that it holds.

    Of statements in several branches, the one that ran is the one that defines or names that function.
    """
    own = (code for code in capture.functions if ownership.may_be_at_fault(code.co_filename))
    code, statements = next(own, None), list(evidence.assignments(link))
    if code is None:
        return statements[0].place if statements else None
    for statement in statements:
        defines_it = statement.node.lineno <= code.co_firstlineno <= statement.node.end_lineno
        if defines_it or code.co_name in map(nodes.last_name, ast.walk(statement.node.value)):
            return statement.place
    first_line = stacks.line_place(code.co_filename, code.co_firstlineno, code.co_name)
    return statements[0].place if statements else first_line


def where_built(failure: Failure) -> list[Remark]:
    """A remark on the line that built the `DataParallel` which is running."""
    running = _running_modules(failure)
    built = [stack for wrapper, stack in switches.wrappers() if any(wrapper is module for module in running)]
    return remarks_on(built[0]) if built else []


def remarks_on(stack_that_built_wrapper: list[Position]) -> list[Remark]:
    builder = innermost_user(stack_that_built_wrapper)
    return [Remark(RemarkKind.WRAPPED, "the `DataParallel` is built here", builder.place)] if builder else []
