"""Why a tensor is on another device than the rest."""

import ast

import torch

from samedevice.model.codes import Code
from samedevice.model.findings import Remark, RemarkKind, note
from samedevice.pytorch import landmarks
from samedevice.pytorch.diagnose import strays
from samedevice.pytorch.diagnose.causes import modules, source_clues
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.origins import Origin, Step
from samedevice.runtime import source
from samedevice.runtime.objects import is_a
from samedevice.syntax import nodes
from samedevice.syntax.document import Function

_READS_DATA = ("from_numpy", "as_tensor", "asarray", "frombuffer")


def explain(evidence: Evidence, origin: Origin) -> Cause:
    """The cause that the first rule to apply gives. The more a rule knows, the earlier it comes."""
    rules = (
        _optimizer_state,
        _loaded,
        _on_other_gpu,
        _moved_to_cpu,
        _deep_copy,
        _cached,
        modules.explain,
        _sent_to_cpu,
        _batched,
        _from_before_move,
    )
    for rule in rules:
        if cause := rule(evidence, origin):
            return cause
    return _made_on_cpu(evidence, origin)


def dropped_move(evidence: Evidence) -> Cause | None:
    """`x.to(device)` as a statement. It explains any kind of failure that the move would have avoided."""
    move = evidence.origin.move if evidence.origin else None
    if not move or move.by_module_move or move.device != evidence.strays.wanted:
        return None
    call = source.site_at(move.position)
    if not call or nodes.called_name(call.node) != move.function or not source_clues.is_dropped(call):
        return None
    remark = note(f"`.{move.function}()` returns a copy of a tensor, and leaves the tensor where it was")
    step = Remark(
        RemarkKind.DROPPED_MOVE, f"copied to {move.device.in_words}, and the copy dropped", move.place
    )
    return Cause(
        Code.DISCARDED_MOVE, move.place, "it was copied here, but the copy was dropped", [remark], [step]
    )


def _optimizer_state(evidence: Evidence, origin: Origin) -> Cause | None:
    owner = evidence.holding.owner if evidence.holding else None
    if not owner or not is_a(owner.holder, torch.optim.Optimizer):
        return None
    made, move = (evidence.held_origin or origin).made, evidence.module_move
    remarks = [note("moving a model does not move the state that its optimizer already has")]
    if move and not landmarks.OPTIMIZER_SET_UP.is_in(made.stack):
        place, text = move.place, "the model was moved here, when the optimizer already had its state"
    else:
        place, text = made.place, "the optimizer's state was made here, before the model moved"
    return Cause(Code.OPTIMIZER_STATE, place, text, remarks, modules.moved_step(move), id(owner.holder))


def _loaded(evidence: Evidence, origin: Origin) -> Cause | None:
    load = origin.handoff_that(RemarkKind.LOADED)
    if not load or modules.is_plain_attribute(evidence.holding):
        return None
    remarks = [note("a tensor is loaded where it was saved from, unless `map_location` says otherwise")]
    return Cause(
        Code.CHECKPOINT_LOCATION, load.place, f"it was loaded onto {load.device.in_words} here", remarks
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
    if strays.names_no_gpu(source.site_at(root.position)):
        remarks.append(note('`.cuda()` and `"cuda"` mean the current GPU, not that of the other tensors'))
    return Cause(Code.WRONG_GPU, root.place, f"it was put on {root.device} here", remarks, stack=root.stack)


def _moved_to_cpu(_evidence: Evidence, origin: Origin) -> Cause | None:
    root = origin.root
    if not root.is_move or root.function == "tensor" or root.handoff_kind:
        return None
    remarks = []
    if root.by_module_move:
        remarks.append(note("a module is moved in place, for everything that shares its layers"))
    return Cause(Code.MOVED_TO_CPU, root.place, "it was moved to the CPU here", remarks, stack=root.stack)


def _deep_copy(evidence: Evidence, origin: Origin) -> Cause | None:
    copy, holding = origin.handoff_that(RemarkKind.COPIED), evidence.holding
    if not copy or modules.is_plain_attribute(holding) or modules.unregistering_link(holding):
        return None
    if modules.is_part_of_construction(copy, holding):
        return None
    remarks = [note("a copy stays where it was made, when the original moves")]
    text = "it was copied here, while the original was on the CPU"
    return Cause(Code.STALE_COPY, copy.place, text, remarks, modules.moved_step(evidence.module_move))


def _cached(evidence: Evidence, _origin: Origin) -> Cause | None:
    step = next(filter(_fills_cache, evidence.own_steps), None)
    move = evidence.module_move
    if not step or (move and move.precedes(step)):  # made after the move, it would be wrong uncached too
        return None
    if not move and not source_clues.is_memoised(source.site_at(step.position)):
        return None
    remarks = [note("a cache keeps the tensor on the device that it was first made on")]
    text = "it was made here on the CPU, and cached"
    made = evidence.own_steps[0]
    return Cause(Code.STALE_COPY, made.place, text, remarks, modules.moved_step(move), stack=made.stack)


def _fills_cache(step: Step) -> bool:
    """Whether the step's line keeps its result for later calls."""
    site = source.site_at(step.position)
    function = site.enclosing(Function) if site else None
    if not site or not function or function.node.name == "__init__":
        return False
    stores = any(
        isinstance(target, ast.Attribute | ast.Subscript) for target in nodes.targets(site.statement)
    )
    return source_clues.is_memoised(site) or (stores and site.enclosing(ast.If) is not None)


def _sent_to_cpu(evidence: Evidence, origin: Origin) -> Cause | None:
    """`x.to(device)`, where `device` turned out to be the CPU."""
    sent, move = origin.idle_move, evidence.module_move
    if not sent or sent.function != "to" or not sent.stack[-1].user or (move and sent.precedes(move)):
        return None
    call = source.site_at(sent.position)
    if not call or not source_clues.names_device(call) or source_clues.is_dropped(call):
        return None
    text = "it was sent to a device here, but that device is the CPU"
    return Cause(Code.MOVED_TO_CPU, sent.place, text, stack=sent.stack)


def _batched(evidence: Evidence, origin: Origin) -> Cause | None:
    batch = origin.handoff_that(RemarkKind.BATCHED)
    if not batch:
        return None
    remarks = [note("a DataLoader gives its batches on the CPU")]
    # In the pin-memory thread no line of the user's is running.
    place = batch.place or source_clues.loop_that_binds(evidence.failure, origin)
    return Cause(Code.INPUT_NOT_MOVED, place, "it came from a DataLoader here, and was never moved", remarks)


def _from_before_move(evidence: Evidence, origin: Origin) -> Cause | None:
    """One of a module's own tensors, or something made from one, that was kept while the module moved."""
    made_by_layer = landmarks.LAYERS.is_in(origin.made.stack[-1:])
    if origin.move and origin.move.by_module_move and made_by_layer:
        remarks = [note("the move gave the module new tensors, and this is one of the old")]
        taken = (
            source_clues.assignment_to(evidence.holding.name, evidence.failure) if evidence.holding else None
        )
        place, text = (taken, "it was taken here") if taken else (origin.move.place, "its module moved here")
        return Cause(Code.STALE_COPY, place, text, remarks, modules.moved_step(origin.move))
    first = evidence.own_steps[0]
    index = origin.steps.index(first)
    move = origin.steps[index - 1].moved_by if index else None
    if move and move.by_module_move:
        text = "it was made here from a module's tensor, before the module moved"
        return Cause(Code.STALE_COPY, first.place, text, steps=modules.moved_step(move))
    return None


def _made_on_cpu(evidence: Evidence, origin: Origin) -> Cause:
    root = evidence.own_steps[0]
    if root.source_device == root.device and root == origin.root:
        text = "it was computed here, from a tensor whose origin is not known"
        return Cause(Code.DEVICE_MISMATCH, root.place, text)
    if _is_model_input(evidence, root):
        code, text = Code.INPUT_NOT_MOVED, "it was made here, and never moved"
    elif root != origin.root or root.function in _READS_DATA:
        code, text = Code.INPUT_NOT_MOVED, "it was made here from data on the CPU, and never moved"
    else:
        code, text = Code.FACTORY_WITHOUT_DEVICE, "it was made here, on the CPU"
    return Cause(code, root.place, text, stack=root.stack)


def _is_model_input(evidence: Evidence, root: Step) -> bool:
    """Whether the stray comes from the first argument of the outermost model, which its caller made."""
    made, failure = root.position, evidence.failure
    if not made or not failure.module_calls or landmarks.MODULE_CALL.is_in(root.stack):
        return False
    made_by_caller = made.code.co_name == "<module>" or any(
        position.code is made.code for position in failure.stack
    )
    given = operands.within(failure.module_calls[0].f_locals.get("args", ())[:1])
    return made_by_caller and any(operand.origin and root in operand.origin.history for operand in given)
