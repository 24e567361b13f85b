"""Following a wrong device back from the line that used it, to the call or the attribute that gave it."""

import ast

from samedevice.model.codes import Code
from samedevice.model.devices import Device
from samedevice.model.findings import Remark, RemarkKind
from samedevice.model.places import same_line
from samedevice.pytorch.diagnose.causes import calls, source_clues, stale_devices
from samedevice.pytorch.diagnose.causes.calls import Call
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.syntax import nodes, torch_api
from samedevice.syntax.document import Function
from samedevice.syntax.sites import Site, sites_of

# The causes that are the line which made or moved the stray, and say no more.
_SHALLOW = (Code.FACTORY_WITHOUT_DEVICE, Code.INPUT_NOT_MOVED, Code.MOVED_TO_CPU, Code.WRONG_GPU)


def explain(evidence: Evidence, shallower: Cause) -> Cause | None:
    maker = calls.innermost(shallower.stack) if shallower.code in _SHALLOW else None
    device = source_clues.device_argument(maker.site) if maker else None
    code = Code.FACTORY_WITHOUT_DEVICE if shallower.code is Code.INPUT_NOT_MOVED else shallower.code
    cause = _follow(evidence, device, maker, code) if maker and device else None
    if not (maker and cause) or same_line(cause.place, shallower.place):
        return None
    is_running = evidence.failure.frame_of(maker.stack[-1].code)
    if cause.code is Code.MOVED_TO_CPU and is_running:  # it has the other tensors, and could follow those
        return None
    cause.remarks.append(Remark(RemarkKind.DEVICE_USED, "that device is used here", maker.site.place))
    return cause


def _follow(evidence: Evidence, device: Site, call: Call, code: Code) -> Cause | None:
    """Follow the expression that gives the device, through variables and parameters."""
    defined = _only_definition(device)
    if isinstance(defined.node, ast.Attribute):
        return stale_devices.explain(evidence, defined, call.stack[-1])
    if literal := _literal_returned_by(defined, evidence):
        return Cause(code, literal.place, f"the device is fixed here as `{literal.text}`", stack=call.stack)
    function, caller = call.site.scope, call.caller()
    if not (isinstance(function, Function) and caller):
        return None
    parameter = next((found for found in nodes.parameters(function) if found.arg == device.text), None)
    given = nodes.passed(function, caller.site.node).get(device.text)
    if given and torch_api.is_cpu(given):
        return Cause(code, caller.site.place, "this call asks for the CPU", stack=caller.stack)
    if given:
        return _follow(evidence, caller.site.at(given), caller, code)
    if parameter is None or nodes.unpacks_arguments(caller.site.node):
        return None
    default = Remark(
        RemarkKind.DEFAULT_DEVICE, f"`{parameter.arg}` then has its default", device.at(parameter).place
    )
    return Cause(
        code, caller.site.place, f"this call leaves out `{parameter.arg}`", [default], stack=caller.stack
    )


def _only_definition(name: Site) -> Site:
    """The value of a function's one assignment to a variable, or else the expression itself."""
    if not (isinstance(name.node, ast.Name) and isinstance(name.scope, Function)):
        return name
    pairs = (pair for node in nodes.own_nodes(name.scope) for pair in nodes.assigned(node))
    values = [value for target, value in pairs if name.text in map(nodes.dotted, nodes.spread(target))]
    return name.at(values[0]) if len(values) == 1 else name


def _literal_returned_by(call: Site, evidence: Evidence) -> Site | None:
    """Where a helper, which is given the data and returns a device, spells out the stray's."""
    if not (isinstance(call.node, ast.Call) and call.node.args and evidence.stray):
        return None
    functions = sites_of(call.document, ast.FunctionDef)
    helpers = [function for function in functions if function.node.name == nodes.called_name(call.node)]
    chosen = [
        value
        for helper in helpers
        for statement in nodes.own_nodes(helper.node)
        if isinstance(statement, ast.Assign | ast.Return) and statement.value
        for value in ast.walk(statement.value)
        if isinstance(value, ast.Constant) and isinstance(value.value, str)
        if Device.of(value.value).numbered() == evidence.stray.device
    ]
    return call.at(chosen[0]) if len(helpers) == len(chosen) == 1 else None
