"""Following a wrong device back from the line that used it, to the caller or the attribute that gave it."""

import ast
from typing import Any, NamedTuple

from samedevice.model.codes import Code
from samedevice.model.findings import Remark, RemarkKind
from samedevice.model.places import same_line
from samedevice.pytorch import landmarks
from samedevice.pytorch.diagnose.causes import source_clues, stale_devices
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.tracking import origins
from samedevice.runtime import source
from samedevice.runtime.stacks import Position
from samedevice.syntax import nodes, torch_api
from samedevice.syntax.document import Function
from samedevice.syntax.sites import Site

# The causes that are the line which made or moved the stray, and say no more.
_SHALLOW = (Code.FACTORY_WITHOUT_DEVICE, Code.INPUT_NOT_MOVED, Code.MOVED_TO_CPU, Code.WRONG_GPU)
_CALLED_BY_OTHER_NAMES = ("forward", "__init__", "__call__")


class _Call(NamedTuple):
    """A call in the user's source, and the stack that ends at it."""

    site: Site
    stack: list[Position]


def explain(evidence: Evidence, shallower: Cause) -> Cause | None:
    maker = _innermost_call(shallower.stack) if shallower.code in _SHALLOW else None
    if maker is None:
        return None
    device = source_clues.device_argument(maker.site)
    if device is None:
        return _result_not_moved(evidence, maker) if shallower.code is not Code.WRONG_GPU else None
    cause = _follow(evidence, device, maker, shallower)
    if cause and not same_line(cause.place, shallower.place):
        cause.remarks.append(Remark(RemarkKind.DEVICE_USED, "that device is used here", maker.site.place))
        return cause
    return None


def _innermost_call(stack: list[Position]) -> _Call | None:
    depth = next((depth for depth in reversed(range(len(stack))) if stack[depth].user), None)
    site = None if depth is None else source.site_at(stack[depth])
    return (
        _Call(site, stack[: depth + 1])
        if depth is not None and site and isinstance(site.node, ast.Call)
        else None
    )


def _caller_of(call: _Call) -> _Call | None:
    """The call that entered the function around this one, if its arguments are that function's."""
    function, outer = call.site.scope, call.stack[:-1]
    while outer and not outer[-1].user and "/torch/" in outer[-1].code.co_filename:
        outer = outer[:-1]  # a module's call, or a decorator such as `no_grad`
    caller = _innermost_call(outer) if outer and outer[-1].user else None
    if not (caller and isinstance(function, Function)):
        return None
    return caller if function.name in (nodes.called_name(caller.site.node), *_CALLED_BY_OTHER_NAMES) else None


def _follow(evidence: Evidence, device: Site, call: _Call, shallower: Cause) -> Cause | None:
    """Follow the expression that gives the device, through variables and parameters."""
    device = _definition(device)
    if isinstance(device.node, ast.Attribute):
        return stale_devices.explain(evidence, device, call.stack[-1])
    function, caller = call.site.scope, _caller_of(call)
    parameters = nodes.parameters(function) if isinstance(function, Function) else []
    parameter = next((found for found in parameters if found.arg == nodes.dotted(device.node)), None)
    if not (isinstance(function, Function) and parameter and caller):
        return None
    given = nodes.passed(function, caller.site.node).get(parameter.arg)
    if given is None:
        return (
            None
            if nodes.unpacks_arguments(caller.site.node)
            else _left_out(caller, device.at(parameter), shallower)
        )
    if torch_api.is_cpu(given):
        return Cause(shallower.code, caller.site.place, "this call asks for the CPU", stack=caller.stack)
    return _follow(evidence, caller.site.at(given), caller, shallower)


def _definition(name: Site) -> Site:
    """`self.device` for `device`, in a function whose one assignment to it is `device = self.device`."""
    pairs = (pair for node in nodes.own_nodes(name.scope) for pair in nodes.assigned(node))
    values = [value for target, value in pairs if isinstance(target, ast.Name) and target.id == name.text]
    is_alias = len(values) == 1 and isinstance(values[0], ast.Attribute) and isinstance(name.scope, Function)
    return name.at(values[0]) if is_alias else name


def _left_out(caller: _Call, parameter: Site, shallower: Cause) -> Cause:
    name = parameter.node.arg
    remarks = [Remark(RemarkKind.DEFAULT_DEVICE, f"`{name}` then has its default", parameter.place)]
    code = Code.WRONG_GPU if shallower.code is Code.WRONG_GPU else Code.FACTORY_WITHOUT_DEVICE
    return Cause(code, caller.site.place, f"this call leaves out `{name}`", remarks, stack=caller.stack)


def _result_not_moved(evidence: Evidence, maker: _Call) -> Cause | None:
    """For a helper that gives CPU tensors by design, as its other callers show by moving what they get."""
    caller = _caller_of(maker)
    has_returned = all(position.code is not maker.stack[-1].code for position in evidence.failure.stack)
    if not (caller and has_returned) or landmarks.MODULE_CALL.is_in(maker.stack[len(caller.stack) :]):
        return None
    other = _caller_that_moves(evidence, maker, caller)
    if other is None:
        return None
    helper: Any = maker.site.scope
    text = f"it came from `{helper.name}` here, on the CPU, and was never moved"
    remarks = [Remark(RemarkKind.MOVED_ELSEWHERE, "this caller moves what it gets", other.place)]
    return Cause(Code.INPUT_NOT_MOVED, caller.site.place, text, remarks, stack=caller.stack)


def _caller_that_moves(evidence: Evidence, maker: _Call, caller: _Call) -> Site | None:
    """Another call of the helper, whose result the run has moved or the source moves at once."""
    for step in origins.all_steps():
        move = step.moved_by or step.descendant_moved_by
        if move and move.by_program and move.device.is_gpu and step.position == maker.stack[-1]:
            call = _innermost_call(step.stack)
            other = _caller_of(call) if call else None
            if other and not same_line(other.site.place, caller.site.place):
                return other.site
    for site in source_clues.calls_to(evidence.failure, nodes.called_name(caller.site.node)):
        if isinstance(site.parent, ast.Attribute) and torch_api.is_move(site.at(site.parent).parent):
            return site
    return None
