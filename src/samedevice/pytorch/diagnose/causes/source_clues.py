"""What the user's source shows about a cause."""

import ast
import functools

from samedevice.model.findings import Remark, RemarkKind
from samedevice.model.places import Place
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.origins import Origin
from samedevice.runtime import source
from samedevice.runtime.objects import evaluate
from samedevice.syntax import nodes, torch_api, vocabulary
from samedevice.syntax.document import Document, Function
from samedevice.syntax.sites import Site, sites_of

_CONVERSIONS = ("float", "double", "half", "long", "bool", "int", "to", "type", "contiguous", "detach")


def is_dropped(call: Site) -> bool:
    """Whether nothing uses a move's result, even after converting it or putting it in a list."""
    value = call
    while True:
        user = value.at(value.parent)
        if isinstance(user.node, ast.Attribute) and user.node.attr in _CONVERSIONS:
            value = user.at(user.parent)
        elif isinstance(user.node, ast.Tuple | ast.List | ast.ListComp | ast.DictComp):
            value = user
        else:
            return isinstance(user.node, ast.Expr) or _only_rebinds_loop_variable(user)


def _only_rebinds_loop_variable(statement: Site) -> bool:
    """Whether it is like the body of `for t in tensors: t = t.to(device)`."""
    loop = statement.enclosing(ast.For)
    names = [target.id for target in nodes.targets(statement.node) if isinstance(target, ast.Name)]
    if not loop or len(names) != 1 or names[0] not in map(nodes.last_name, ast.walk(loop.node.target)):
        return False
    uses = nodes.uses_of(names[0], loop.node)
    return all(use.lineno <= statement.node.end_lineno for use in uses)


def is_memoised(site: Site | None) -> bool:
    """Whether the function around a site has a decorator that caches its results."""
    function = site.enclosing(Function) if site else None
    return function is not None and nodes.is_memoised(function.node)


def bare_devices(failure: Failure) -> list[Remark]:
    """Remarks on statements `torch.device(...)`, which look as if they chose a device."""
    text = "this statement does nothing: `torch.device(...)` only names a device"
    return [
        Remark(RemarkKind.BARE_DEVICE, text, statement.place)
        for document in source.user_documents(failure.stack)
        for statement in _bare_devices_in(document)
    ]


@functools.lru_cache(maxsize=64)
def _bare_devices_in(document: Document) -> list[Site]:
    statements = sites_of(document, ast.Expr)
    return [statement for statement in statements if document.callee(statement.node.value) == "torch.device"]


def device_argument(call: Site) -> Site | None:
    """What a factory or a move is given for its device."""
    if not isinstance(call.node, ast.Call):
        return None
    given = nodes.keyword(call.node, "device")
    if given is None and nodes.method(call.node) in ("to", "cuda") and call.node.args:
        given = None if torch_api.is_dtype(call.document, call.node.args[0]) else call.node.args[0]
    return call.at(given) if given else None


def names_device(call: Site) -> bool:
    """Whether one of a call's arguments is a variable or an attribute that is named for a device."""
    given = nodes.arguments(call.node) if isinstance(call.node, ast.Call) else []
    return any(vocabulary.holds_device(nodes.last_name(argument)) for argument in given)


def loop_that_binds(failure: Failure, origin: Origin) -> Place | None:
    """The innermost running loop whose variables hold a tensor of that history."""
    for frame in reversed(failure.frames):
        site = source.site_at(frame.position) if frame.user else None
        loops = [outer for outer in site.outwards() if isinstance(outer.node, ast.For)] if site else []
        for loop in loops:
            bound = operands.within(*(evaluate(name, frame.live) for name in ast.walk(loop.node.target)))
            if any(operand.origin and operand.origin.root in origin.history for operand in bound):
                return loop.at(loop.node.iter).place
    return None


def assignment_to(name: str, failure: Failure) -> Place | None:
    """The value that the stack's files assign to what `name` ends in, if they do that just once."""
    last = name.partition("[")[0].rpartition(".")[2]
    values = [
        statement.at(statement.node.value)
        for document in source.user_documents(failure.stack)
        for statement in sites_of(document, ast.Assign, ast.AnnAssign)
        if last in map(nodes.last_name, nodes.targets(statement.node))
    ]
    computed = [value for value in values if not isinstance(value.node, ast.Constant)]
    return computed[0].place if len(computed) == 1 else None


def calls_to(failure: Failure, *functions: str, keyword: str = "") -> list[Site]:
    """The calls in the user's files to one of `functions`, or else with that keyword argument."""
    return [
        call
        for document in source.all_user_documents(failure.stack, [*functions, *filter(None, [keyword])])
        for call in sites_of(document, ast.Call)
        if nodes.called_name(call.node) in functions or nodes.keyword(call.node, keyword)
    ]


def only_call(failure: Failure, *functions: str) -> Place | None:
    """The call to one of `functions` in the user's files, if there is just one."""
    calls = calls_to(failure, *functions)
    return calls[0].place if len(calls) == 1 else None
