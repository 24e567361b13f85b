"""Where a program writes a missing GPU: its number, or `cuda`. These have no origin, so this reads source."""

import ast
import re
from collections.abc import Iterator

from samedevice.model.places import Place
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.runtime import source
from samedevice.syntax import definitions, gpu_conditions, nodes, vocabulary
from samedevice.syntax.document import Function
from samedevice.syntax.sites import Site, sites_of

_MAX_HOPS = 3
_NOT_FOLLOWED = {"", "torch", "cuda", "self"}


def find(failure: Failure) -> Place | None:
    """The literal that gives the number, or else the expression that makes a device's name from one."""
    parts = _parts_of_device(failure)
    numbers = _numbers_asked_for(failure)
    found = [part for part in parts if _names_gpu(part, numbers)] or list(filter(_formats_device, parts))
    return found[0].place if found else None


def find_cuda(failure: Failure) -> Place | None:
    """The literal that names CUDA without asking whether there is one."""
    if failure.site and nodes.method(failure.site.node) == "cuda":
        return None
    for part in filter(_formats_device, _parts_of_device(failure)):
        if not (isinstance(part.parent, ast.Compare) or gpu_conditions.guards_of(part)):
            return part.place
    return None


def _parts_of_device(failure: Failure) -> list[Site]:
    """The source that may have given the failing call its device, the nearest first."""
    if not failure.site:
        return []
    running = [source.site_at(position) for position in failure.stack if position.user]
    callers = [site for site in running[:-1] if site]
    return list(_parts_leading_to(_device_arguments(failure.site), callers))


def _numbers_asked_for(failure: Failure) -> set[str]:
    """The numbers above zero among the failing call's arguments, alone or in a device."""
    call = failure.call
    values = [*call.args, *call.kwargs.values()] if call else failure.frames[-1].live.f_locals.values()
    texts = [str(value) for value in values if type(value).__name__ in ("device", "str", "int")]
    return {text.removeprefix("cuda:") for text in texts if re.fullmatch(r"(cuda:)?[1-9]\d*", text)}


def _names_gpu(site: Site, numbers: set[str]) -> bool:
    value = site.node.value if isinstance(site.node, ast.Constant) else None
    if type(value) is str:
        named = re.fullmatch(r"cuda:([1-9]\d*)", value)
        return named is not None and (not numbers or named[1] in numbers)
    is_asked_for = type(value) is int and str(value) in numbers
    return is_asked_for and vocabulary.gives_gpu_number(site.at(site.statement).text)


def _formats_device(site: Site) -> bool:
    return isinstance(site.node, ast.Constant) and str(site.node.value).startswith("cuda")


def _device_arguments(failing: Site) -> list[Site]:
    """The arguments that are named for a device, or else all of them."""
    call = failing.node
    if not isinstance(call, ast.Call):
        return [failing]
    named = [
        keyword.value
        for keyword in call.keywords
        if keyword.arg == "map_location" or vocabulary.gives_gpu_number(keyword.arg or "")
    ]
    return [failing.at(argument) for argument in named or nodes.arguments(call)]


def _parts_leading_to(expressions: list[Site], callers: list[Site]) -> Iterator[Site]:
    """The parts of some expressions, then of those that gave their names their values, and so on."""
    followed = set(_NOT_FOLLOWED)
    for _ in range(_MAX_HOPS + 1):
        parts = [expression.at(node) for expression in expressions for node in ast.walk(expression.node)]
        yield from parts
        uses = {definitions.name_read_by(part.node): part for part in parts}
        expressions = [
            value
            for name, use in uses.items()
            if name not in followed
            for value in _sources(name, use, callers)
        ]
        followed.update(uses)


def _sources(name: str, use: Site, callers: list[Site]) -> Iterator[Site]:
    """What may give a name its value: its definitions, the body of a function, or a caller's arguments."""
    for document in dict.fromkeys(site.document for site in (use, *callers)):
        yield from (Site(document, value) for value in definitions.values_given_to(name, document))
        for function in sites_of(document, ast.FunctionDef, ast.AsyncFunctionDef):
            if function.node.name == name:
                yield from map(function.at, function.node.body)
    around = use.enclosing(Function)
    is_parameter = around is not None and any(
        parameter.arg == name for parameter in nodes.parameters(around.node)
    )
    if is_parameter and callers and isinstance(callers[-1].node, ast.Call):
        yield from map(callers[-1].at, callers[-1].node.args)
