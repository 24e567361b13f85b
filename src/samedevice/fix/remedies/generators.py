"""Putting a random number generator and the numbers that it draws on one device."""

import ast
from collections.abc import Iterator

from samedevice.fix import bindings
from samedevice.fix.edit_sites import EditSite, calls_in
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.remedies.placing import chain_move, on_each_device, set_device
from samedevice.fix.workspace import Change, Splice
from samedevice.model.findings import RemarkKind
from samedevice.syntax import nodes, torch_api

_DRAW_THERE = "draw the numbers on the generator's device"
_SHUFFLING = ("DataLoader", "random_split", "RandomSampler", "WeightedRandomSampler", "SubsetRandomSampler")


def draw_beside_generator(bug: LocatedBug) -> Iterator[Change]:
    """Give the generator's device to a factory that names none."""
    factory, device = bug.failure, _device_of_generator(bug)
    if factory and device and not nodes.keyword(factory.node, "device"):
        yield Change(_DRAW_THERE, set_device(factory, device), needs_follow_up=True)


def draw_then_move(bug: LocatedBug) -> Iterator[Change]:
    """Give the generator's device to a factory that names another, and move the numbers to that one."""
    factory, device = bug.failure, _device_of_generator(bug)
    if factory and device and (named := nodes.keyword(factory.node, "device")):
        splices = set_device(factory, device) + chain_move(factory, factory.at(named).text)
        yield Change(f"{_DRAW_THERE}, then move them", splices)


def _device_of_generator(bug: LocatedBug) -> str | None:
    """`generator.device`, if the failing call is a factory's."""
    generator = _given_generator(bug)
    if bug.failure and generator and torch_api.takes_device(bug.failure.callee):
        return f"{generator.editor.operand(generator.node)}.device"
    return None


def _given_generator(bug: LocatedBug) -> EditSite | None:
    """What the failing call has for `generator=`."""
    if bug.failure is None or not isinstance(bug.failure.node, ast.Call):
        return None
    generator = nodes.keyword(bug.failure.node, "generator")
    return bug.failure.at(generator) if generator else None


def remake_generator(bug: LocatedBug) -> Iterator[Change]:
    """Make the generator on the device where its numbers are drawn."""
    sources = [*bug.causes, *bug.history(RemarkKind.MADE)]
    generator = _given_generator(bug)
    if generator and (defined := bindings.definition(generator)):
        sources.append(defined)
    made = next((call for call in calls_in(sources) if call.callee == "torch.Generator"), None)
    if made is None:
        return
    if not made.node.args and not bug.wanted.is_cpu:
        yield from on_each_device(bug, [made], "make the generator on {}", set_device)
    elif nodes.arguments(made.node):
        without_arguments = f"{made.at(made.node.func).text}()"
        yield Change("make the generator on the CPU", made.editor.replace(made.node, without_arguments))


def shuffle_with_generator(bug: LocatedBug) -> Iterator[Change]:
    """Give a generator to the loaders and samplers, whose own is on the CPU whatever the default device."""
    for file in bug.files:
        shufflers = [call for call in file.calls() if _shuffles_without_generator(call)]
        yield from on_each_device(bug, shufflers, "shuffle with a generator on {}", _with_generator)


def _shuffles_without_generator(call: EditSite) -> bool:
    name = call.callee.rpartition(".")[2]
    if name not in _SHUFFLING or nodes.keyword(call.node, "generator"):
        return False
    return name != "DataLoader" or bool(nodes.keyword(call.node, "shuffle") or call.node.args[2:])


def _with_generator(call: EditSite, device: str) -> list[Splice]:
    generator, imports = call.editor.spell("torch.Generator")
    return imports + call.editor.set_keyword(call.node, "generator", f"{generator}(device={device})")
