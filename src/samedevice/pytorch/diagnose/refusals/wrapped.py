"""Code that takes a `DataParallel`, or its results, for those of the module inside it."""

import ast
from collections.abc import Mapping
from typing import Any

from samedevice.model.codes import Code
from samedevice.model.findings import Remark
from samedevice.model.places import Place, innermost_user, same_line
from samedevice.pytorch import landmarks, messages
from samedevice.pytorch.diagnose import headline
from samedevice.pytorch.diagnose.causes import wrappers
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.refusals.record import Recovery, Refusal, no_strays
from samedevice.pytorch.diagnose.strays import LazyHolders, Strays
from samedevice.pytorch.tracking import operands, switches
from samedevice.pytorch.tracking.operands import Operand
from samedevice.runtime import source
from samedevice.runtime.objects import attributes_of, evaluate
from samedevice.runtime.stacks import Position
from samedevice.syntax import gpu_conditions

_PREFIX = "module."


def _is_built_for_gpus_only(stack: list[Position]) -> bool:
    """Without a GPU an unguarded wrapper is built too, and hides its module just the same."""
    builder = [position for position in stack if not landmarks.DATA_PARALLEL.matches(position.code)]
    sites = filter(None, map(source.site_at, builder))
    return any(map(gpu_conditions.guards_of, sites))


def _mistaken_wrapper(failure: Failure) -> list[Position] | None:
    """The stack that built the wrapper which is why this fails."""
    for wrapper, stack in switches.wrappers():
        if _lacks_what_module_has(failure, wrapper) or _has_keys_of_other_form(failure, wrapper):
            return stack if _is_built_for_gpus_only(stack) else None
    return None


def _lacks_what_module_has(failure: Failure, wrapper: Any) -> bool:
    if f"'{type(wrapper).__name__}'" not in failure.message or "module" not in attributes_of(wrapper):
        return False
    asked_in_getattr = landmarks.MODULE_GETATTR.is_in(failure.stack[-1:])
    asker = failure.frames[-2 if asked_in_getattr and len(failure.frames) > 1 else -1]
    site = source.site_at(asker.position)
    if asked_in_getattr:  # `hasattr` and `getattr` ask too, and expect the answer
        name = failure.frames[-1].live.f_locals["name"]
        is_plain_use = site is not None and isinstance(site.node, ast.Attribute)
        is_known = name in attributes_of(wrapper.module) or hasattr(type(wrapper.module), name)
        return is_plain_use and is_known and failure.frames[-1].live.f_locals["self"] is wrapper
    is_container = hasattr(type(wrapper.module), "__getitem__")
    parts = ast.walk(site.node) if site and is_container else ()
    return any(evaluate(part, asker.live) is wrapper for part in parts)


def _has_keys_of_other_form(failure: Failure, wrapper: Any) -> bool:
    """Whether a state dict would load, if its keys had the wrapper's prefix, or if they lacked it."""
    if not landmarks.LOAD_STATE_DICT.is_in(failure.stack[-1:]):
        return False
    variables = failure.frames[-1].live.f_locals
    given: Mapping[str, Any] = variables["state_dict"]
    own = set(variables["self"].state_dict())
    if variables["self"] is wrapper:
        return {_PREFIX + key for key in given} == own
    return set(given) == {_PREFIX + key for key in own} == set(wrapper.state_dict())


def _where_wrapper_is_mistaken(evidence: Evidence) -> Cause:
    failure = evidence.failure
    builder = innermost_user(_mistaken_wrapper(failure) or [])
    if builder and landmarks.LOAD_STATE_DICT.is_in(failure.stack[-1:]):
        text = f"on several GPUs the model is wrapped here, which puts `{_PREFIX}` before each of its keys"
        return Cause(Code.WRAPPED_MODULE, builder.place, text)
    text = "this needs the module itself, which is the wrapper's `.module`"
    return Cause(Code.WRAPPED_MODULE, evidence.failing_place, text)


def _where_mistaken_wrapper_is_built(failure: Failure) -> list[Remark]:
    return wrappers.remarks_on(_mistaken_wrapper(failure) or [])


def _gathering_call(operand: Operand) -> Place | None:
    """The call of a wrapper that gave this tensor, or an ancestor, one element for each replica."""
    if not (operand.origin and operand.shape and len(operand.shape) == 1):
        return None
    calls = [position.place for position in switches.calls_that_gathered_scalars(operand.shape[0])]
    lines = [step.place for step in operand.origin.history]
    return next((call for call in calls if any(same_line(call, line) for line in lines)), None)


def _vectors(failure: Failure) -> list[Operand]:
    site, frame = failure.site, failure.user_frame
    named = [evaluate(part, frame.live) for part in ast.walk(site.node)] if site and frame else []
    found = list(filter(_gathering_call, failure.operands))
    return found[:1] or list(filter(_gathering_call, operands.within(*named)))[:1]


def _find_vectors(failure: Failure, _holders: LazyHolders) -> Strays:
    return Strays(_vectors(failure))


def _where_scalars_were_gathered(evidence: Evidence) -> Cause:
    place = _gathering_call(evidence.stray) if evidence.stray else None
    text = "each replica returns a scalar here, and `DataParallel` joins them into a vector"
    return Cause(Code.GATHERED_SCALAR, place, text)


def _has_element_for_each_gpu(evidence: Evidence) -> str | None:
    if evidence.stray is None:
        return None
    return f"{headline.stray_name(evidence.stray, evidence)} has one element for each GPU, and is no scalar"


WRAPPED_MODULE = Refusal(
    code=Code.WRAPPED_MODULE,
    find_operands=lambda _failure: None,
    is_confirmed=lambda failure: bool(failure.frames and _mistaken_wrapper(failure)),
    find_strays=no_strays,
    find_cause=_where_wrapper_is_mistaken,
    headline=lambda _evidence: "the model is a `DataParallel` on this machine, and not the module inside it",
    remarks=_where_mistaken_wrapper_is_built,
    recovery=Recovery.NONE,
)

GATHERED_SCALAR = Refusal(
    code=Code.GATHERED_SCALAR,
    is_confirmed=lambda failure: messages.needs_one_number(failure.message) and bool(_vectors(failure)),
    find_strays=_find_vectors,
    find_cause=_where_scalars_were_gathered,
    headline=_has_element_for_each_gpu,
    recovery=Recovery.AVERAGE_STRAYS,
)
