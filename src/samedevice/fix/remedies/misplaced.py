"""Mending a move that went to the wrong place."""

import ast
import functools
from collections.abc import Iterator

from samedevice.fix import bindings
from samedevice.fix.edit_sites import EditSite, calls_in
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.remedies.placing import chain_move, on_each_device, redirect, set_device
from samedevice.fix.workspace import Change, Splice
from samedevice.model.codes import Code
from samedevice.model.devices import FIRST_GPU, Device
from samedevice.model.findings import RemarkKind
from samedevice.syntax import nodes, torch_api
from samedevice.syntax.document import Document


def move_assigned_data(bug: LocatedBug) -> Iterator[Change]:
    """Keep `x` on its device in `x.data = y`, which otherwise takes that of `y`."""
    made = {site.node for site in (*bug.causes, *bug.history(RemarkKind.MADE))}
    for tensor, data in _assignments_to_data(bug):
        device = f"{tensor.text}.device"
        if data.node in made and data.callee in torch_api.FACTORIES:
            yield Change("make the new data where the old was", set_device(data, device))
        elif bug.code is not Code.FACTORY_WITHOUT_DEVICE or not made.isdisjoint(ast.walk(data.node)):
            yield Change("put the new data where the old was", chain_move(data, device))


def _assignments_to_data(bug: LocatedBug) -> Iterator[tuple[EditSite, EditSite]]:
    """`x` and `y` of each `x.data = y`, unless `y` is a move."""
    for file in bug.files:
        yield from ((file.at(tensor), file.at(data)) for tensor, data in _assigned_data_in(file.document))


@functools.lru_cache(maxsize=64)
def _assigned_data_in(document: Document) -> list[tuple[ast.expr, ast.expr]]:
    return [
        (target.value, value)
        for statement in document.all(ast.Assign)
        for target, value in nodes.assigned(statement)
        if isinstance(target, ast.Attribute) and target.attr == "data" and not torch_api.is_move(value)
    ]


def drop_nearby_move(bug: LocatedBug) -> Iterator[Change]:
    """Remove a tensor's `.cpu()` in the failing function. One elsewhere probably has a purpose there."""
    for move in _moves_to_cpu(bug, of_modules=False):
        if bug.failure and move.scope is bug.failure.scope:
            yield Change("leave the tensor on its device", move.editor.unchain(move.node))


def drop_any_move(bug: LocatedBug) -> Iterator[Change]:
    """Remove a `.cpu()` that the stray went through, wherever it is."""
    for move in (*_moves_to_cpu(bug, of_modules=False), *_moves_to_cpu(bug, of_modules=True)):
        yield Change("drop the move to the CPU", move.editor.unchain(move.node))


def restore_module(bug: LocatedBug) -> Iterator[Change]:
    """For a module that went to the CPU, to be saved for example: move a copy instead, or move it back."""
    for move in _moves_to_cpu(bug, of_modules=True):
        module = move.at(nodes.receiver(move.node))
        if not _is_whole_statement(move):
            deepcopy, imports = move.editor.spell("copy.deepcopy")
            splices = imports + move.editor.surround(module.node, f"{deepcopy}(", ")")
            yield Change("move a copy to the CPU, since a module moves in place", splices)
        yield from _move_back(bug, module)


def _moves_and_causes(bug: LocatedBug) -> list[EditSite]:
    """The cause, and then the stray's moves, latest first."""
    return [*bug.causes, *reversed(bug.history(RemarkKind.MOVED, RemarkKind.MODULE_MOVED))]


def _moves_to_cpu(bug: LocatedBug, *, of_modules: bool) -> list[EditSite]:
    moves = [call for call in calls_in(_moves_and_causes(bug)) if torch_api.is_move_to_cpu(call.node)]
    return [move for move in moves if _moves_module(bug, move) == of_modules]


def _moves_module(bug: LocatedBug, move: EditSite) -> bool:
    if move in bug.history(RemarkKind.MODULE_MOVED) or _is_whole_statement(move):
        return True
    return nodes.method(bindings.following_call(move)) in ("state_dict", "eval")


def _is_whole_statement(call: EditSite) -> bool:
    """Whether the result of the call, and of any that are chained to it, is dropped."""
    return isinstance(bindings.whole_chain(call).parent, ast.Expr)


def _move_back(bug: LocatedBug, module: EditSite) -> Iterator[Change]:
    """Move a module back after its last use on the CPU, or else after its first."""

    def insert_move(user: EditSite, device: str) -> list[Splice]:
        return user.editor.insert_after(user.node, f"{module.text}.to({device})")

    block = module.editor.block_of(module.statement)
    leading_to_failure = {outer.node for frame in bug.frames.values() for outer in frame.outwards()}
    users = []  # the move itself comes first
    for statement in block[block.index(module.statement) :]:
        if statement in leading_to_failure or isinstance(statement, ast.Return):
            break
        if module.text in nodes.names_in(statement):
            users.append(module.at(statement))
    for user in dict.fromkeys(users[-1:] + users[1:2]):
        yield from on_each_device(bug, [user], "move the module back to {} afterwards", insert_move)


def lead_device_ids(bug: LocatedBug) -> Iterator[Change]:
    """Put the first GPU, which the module is on, first in the `device_ids` of its `DataParallel`."""
    is_on_first_gpu = all(Device.of(argument.device) == FIRST_GPU for argument in bug.finding.arguments)
    for wrapper in bug.history(RemarkKind.WRAPPED) if is_on_first_gpu else ():
        ids = _device_ids(wrapper)
        if ids is None:
            continue
        description = "name the module's own GPU first in `device_ids`"
        texts = [wrapper.at(gpu).text for gpu in nodes.spread(ids)]
        if "0" in texts and all(map(str.isdecimal, texts)):
            yield Change(description, wrapper.editor.replace(ids, f"[{', '.join(sorted(texts, key=int))}]"))
        elif "range" in nodes.names_in(
            bindings.resolved(wrapper.at(ids)).node
        ):  # all the GPUs, in some order
            yield Change(description, wrapper.editor.surround(ids, "sorted(", ")"))


def _device_ids(wrapper: EditSite) -> ast.expr | None:
    if not wrapper.callee.endswith("DataParallel"):
        return None
    return nodes.keyword(wrapper.node, "device_ids") or next(iter(wrapper.node.args[1:]), None)


def follow_device_ids(bug: LocatedBug) -> Iterator[Change]:
    """Put a `DataParallel` on the first of its `device_ids`, where it wants its module's weights."""
    for wrapper in bug.history(RemarkKind.WRAPPED):
        ids = _device_ids(wrapper)
        if ids is None:
            continue
        if isinstance(ids, ast.List) and ids.elts:
            first = wrapper.at(ids.elts[0]).text
        else:
            first = f"{wrapper.editor.operand(ids)}[0]"
        move = bindings.following_call(wrapper)
        if move and torch_api.is_move(move):
            splices = wrapper.editor.unchain(move, f".cuda({first})")
        else:
            splices = chain_move(wrapper, first)
        yield Change("put the module on the first of its `device_ids`", splices, needs_follow_up=True)


def follow_the_data(bug: LocatedBug) -> Iterator[Change]:
    """Send to the GPU of the other operands what was sent to a fixed or the current one."""
    for call in calls_in(_moves_and_causes(bug)):
        # A move in a comprehension also carries tensors that belong where they go.
        moves_many = isinstance(call.parent, ast.DictComp | ast.ListComp | ast.GeneratorExp)
        if torch_api.is_move(call.node) and not moves_many:
            if start := _chain_start(call):
                yield Change("move it back to where it came from", redirect(call, f"{start}.device"))
            yield from on_each_device(bug, [call], "move it to {} instead", redirect)
        elif call.callee in torch_api.FACTORIES and nodes.keyword(call.node, "device"):
            yield from on_each_device(bug, [call], "make it on {} instead", set_device)


def _chain_start(move: EditSite) -> str:
    """`x` for `x.cpu().f().cuda()`, which goes to the CPU and is meant to come back."""
    node, has_left = nodes.receiver(move.node), False
    while nodes.method(node):
        node, has_left = nodes.receiver(node), has_left or torch_api.is_move_to_cpu(node)
    return nodes.dotted(node) if has_left else ""
