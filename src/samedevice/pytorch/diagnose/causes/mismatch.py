"""Why a tensor is on another device than the rest. The first rule that applies gives the cause."""

import ast

import torch

from samedevice.model.codes import Code
from samedevice.model.findings import Remark, RemarkKind
from samedevice.pytorch.diagnose import strays, syntax
from samedevice.pytorch.diagnose.causes import modules, source_clues
from samedevice.pytorch.diagnose.evidence import Cause, Evidence, assigned_by, in_words, note
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.operands import is_a
from samedevice.pytorch.tracking.origins import Origin, Position, Step

_READS_DATA = ("from_numpy", "as_tensor", "asarray", "frombuffer")


def explain(evidence: Evidence, origin: Origin) -> Cause:
    moved = (_optimizer_state, _loaded, _on_other_gpu, _moved_to_cpu, _deep_copy)
    for rule in (*moved, _cached, modules.explain, _sent_to_cpu, _batched, _from_before_move):
        if cause := rule(evidence, origin):
            return cause
    return _made_on_cpu(evidence, origin)


def dropped_move(evidence: Evidence, origin: Origin) -> Cause | None:
    move = origin.move
    if not move or move.by_module_move or move.device != evidence.verdict.wanted:
        return None
    call = syntax.node_at(move.position)
    if not call or syntax.last_name(call.tree) != move.function or not source_clues.is_dropped(call):
        return None
    return Cause(
        Code.DISCARDED_MOVE,
        move.place,
        "it was copied here, but the copy was dropped",
        [note(f"`.{move.function}()` returns a copy of a tensor, and leaves the tensor where it was")],
        [
            Remark(
                RemarkKind.DROPPED_MOVE,
                f"copied to {in_words(move.device)}, and the copy dropped",
                move.place,
            )
        ],
    )


def _optimizer_state(evidence: Evidence, origin: Origin) -> Cause | None:
    owner = evidence.holding and evidence.holding.owner
    if not owner or not is_a(owner.holder, torch.optim.Optimizer):
        return None
    made, move = (evidence.held_origin or origin).made, evidence.module_move
    remarks = [note("moving a model does not move the state that its optimizer already has")]
    if move and not any(_sets_up_optimizer(position) for position in made.stack):
        place, text = move.place, "the model was moved here, when the optimizer already had its state"
    else:
        place, text = made.place, "the optimizer's state was made here, before the model moved"
    return Cause(Code.OPTIMIZER_STATE, place, text, remarks, modules.moved_step(move), id(owner.holder))


def _sets_up_optimizer(position: Position) -> bool:
    return "/optim/" in position.code.co_filename and position.code.co_name in ("__init__", "load_state_dict")


def _loaded(evidence: Evidence, origin: Origin) -> Cause | None:
    load = origin.handoff
    if not load or load.handoff_kind != "loaded" or modules.is_plain_attribute(evidence.holding):
        return None
    text = f"it was loaded onto {in_words(load.device)} here"
    return Cause(
        Code.CHECKPOINT_LOCATION,
        load.place,
        text,
        [note("a tensor is loaded where it was saved from, unless `map_location` says otherwise")],
    )


def _on_other_gpu(evidence: Evidence, origin: Origin) -> Cause | None:
    if not evidence.stray or not evidence.stray.on_gpu:
        return None
    if cause := modules.explain_attribute(evidence, origin):
        return cause
    if evidence.is_activation:
        return Cause(Code.WRONG_GPU, origin.made.place, f"it was computed on {origin.made.device} here")
    root = evidence.own_steps[0]
    remarks = []
    if strays.names_no_gpu(syntax.node_at(root.position)):
        remarks.append(note('`.cuda()` and `"cuda"` mean the current GPU, not that of the other tensors'))
    return Cause(Code.WRONG_GPU, root.place, f"it was put on {root.device} here", remarks)


def _moved_to_cpu(evidence: Evidence, origin: Origin) -> Cause | None:
    root = origin.root
    if not root.is_move or root.function == "tensor" or root.handoff_kind:
        return None
    remarks = source_clues.stale_device(evidence, root)
    if root.by_module_move:
        remarks.append(note("a module is moved in place, for everything that shares its layers"))
    return Cause(Code.MOVED_TO_CPU, root.place, "it was moved to the CPU here", remarks)


def _deep_copy(evidence: Evidence, origin: Origin) -> Cause | None:
    copy = origin.handoff
    if not copy or copy.handoff_kind != "copied" or modules.is_plain_attribute(evidence.holding):
        return None
    if modules.unregistering_link(evidence.holding) or modules.is_part_of_construction(
        copy, evidence.holding
    ):
        return None
    remarks = [note("a copy stays where it was made, when the original moves")]
    text = "it was copied here, while the original was on the CPU"
    return Cause(Code.STALE_COPY, copy.place, text, remarks, modules.moved_step(evidence.module_move))


def _cached(evidence: Evidence, origin: Origin) -> Cause | None:
    step = next(filter(_fills_cache, evidence.own_steps), None)
    move = evidence.module_move
    if not step or (move and move.precedes(step)):  # made after the move, it would be wrong uncached too
        return None
    if not move and not source_clues.is_memoised(syntax.node_at(step.position)):
        return None
    remarks = [note("a cache keeps the tensor on the device that it was first made on")]
    text = "it was made here on the CPU, and cached"
    return Cause(Code.STALE_COPY, evidence.own_steps[0].place, text, remarks, modules.moved_step(move))


def _fills_cache(step: Step) -> bool:
    """Whether the step's line keeps its result for later calls."""
    node = syntax.node_at(step.position)
    statement, function = node and node.enclosing(ast.stmt), node and node.enclosing(syntax.FUNCTIONS)
    if not statement or not function or function.tree.name == "__init__":
        return False
    keeps = any(isinstance(target, (ast.Attribute, ast.Subscript)) for target in assigned_by(statement))
    return source_clues.is_memoised(node) or (keeps and statement.enclosing(ast.If) is not None)


def _sent_to_cpu(evidence: Evidence, origin: Origin) -> Cause | None:
    """`x.to(device)`, where `device` turned out to be the CPU."""
    sent, move = origin.idle_move, evidence.module_move
    if not sent or sent.function != "to" or not sent.stack[-1].user or (move and sent.precedes(move)):
        return None
    call = syntax.node_at(sent.position)
    if not call or not source_clues.device_arguments(call) or source_clues.is_dropped(call):
        return None
    text = "it was sent to a device here, but that device is the CPU"
    return Cause(Code.MOVED_TO_CPU, sent.place, text, source_clues.stale_device(evidence, sent))


def _batched(evidence: Evidence, origin: Origin) -> Cause | None:
    batch = origin.handoff
    if not batch or batch.handoff_kind != "batched":
        return None
    remarks = [note("a DataLoader gives its batches on the CPU")]
    # In the pin-memory thread no line of the user's is running.
    place = batch.place or source_clues.loop_that_binds(evidence.failure, origin)
    return Cause(Code.INPUT_NOT_MOVED, place, "it came from a DataLoader here, and was never moved", remarks)


def _from_before_move(evidence: Evidence, origin: Origin) -> Cause | None:
    if origin.move and origin.move.by_module_move and _made_by_layer(origin.made):
        remarks = [note("the move gave the module new tensors, and this is one of the old")]
        kept = evidence.holding and source_clues.assignment_to(evidence.holding.name, evidence.failure)
        place, text = (kept, "it was taken here") if kept else (origin.move.place, "its module moved here")
        return Cause(Code.STALE_COPY, place, text, remarks, modules.moved_step(origin.move))
    first = evidence.own_steps[0]
    index = origin.steps.index(first)
    if index and (move := origin.steps[index - 1].moved_by) and move.by_module_move:
        text = "it was made here from a module's tensor, before the module moved"
        return Cause(Code.STALE_COPY, first.place, text, steps=modules.moved_step(move))
    return None


def _made_by_layer(step: Step) -> bool:
    return bool(step.stack) and "/nn/modules/" in step.stack[-1].code.co_filename


def _made_on_cpu(evidence: Evidence, origin: Origin) -> Cause:
    root = evidence.own_steps[0]
    if root.source_device == root.device and root == origin.root:
        return Cause(
            Code.DEVICE_MISMATCH, root.place, "it was computed here, from a tensor whose origin is not known"
        )
    if _is_input(evidence, root):
        return Cause(Code.INPUT_NOT_MOVED, root.place, "it was made here, and never moved")
    if root != origin.root or root.function in _READS_DATA:
        return Cause(
            Code.INPUT_NOT_MOVED, root.place, "it was made here from data on the CPU, and never moved"
        )
    return Cause(
        Code.FACTORY_WITHOUT_DEVICE,
        root.place,
        "it was made here, on the CPU",
        source_clues.stale_device(evidence, root),
    )


def _is_input(evidence: Evidence, root: Step) -> bool:
    """Whether it is a model's first argument, or data that the program makes at its top level."""
    made, failure = root.position, evidence.failure
    if not made or any(position.runs_module for position in root.stack):
        return False
    at_top = made.code.co_name == "<module>"
    if at_top and root.function.startswith(("rand", "tensor")):
        return True
    if not at_top and all(position.code is not made.code for position in failure.stack):  # a helper made it
        return False
    given = [("", call.f_locals.get("args", ())[:1]) for call in failure.module_calls[:1]]
    return any(each.origin and root in each.origin.history for each in operands.flatten(given))
