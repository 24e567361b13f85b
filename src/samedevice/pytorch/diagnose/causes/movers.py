"""A `to` method or a `device_map`, which places many tensors at once and has placed this one wrongly."""

import torch

from samedevice.model.codes import Code
from samedevice.model.findings import Remark, RemarkKind, advice
from samedevice.model.places import innermost_user
from samedevice.pytorch.diagnose import offloading
from samedevice.pytorch.diagnose.causes import source_clues
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence, methods_of
from samedevice.pytorch.tracking import operands
from samedevice.runtime.objects import attributes_of, is_a

_KEEP_BLOCKS_WHOLE = (
    "Name the class in `no_split_module_classes`, so that the map keeps it on one GPU, or move one tensor to"
    " the other's device where they meet."
)


def explain(evidence: Evidence, shallower: Cause) -> Cause | None:
    if shallower.code in (Code.FACTORY_WITHOUT_DEVICE, Code.INPUT_NOT_MOVED):
        return _left_out_by_method(evidence)
    return _split_by_device_map(evidence) if shallower.code is Code.WRONG_GPU else None


def _left_out_by_method(evidence: Evidence) -> Cause | None:
    """An object whose own method has moved its other tensors, as a batch's `to` does."""
    holding = evidence.holding
    if not (holding and holding.is_attribute) or is_a(holding.links[-1].holder, torch.nn.Module):
        return None
    link = holding.links[-1]
    movers = [code for code in methods_of(type(link.holder)) if code.co_name in ("to", "cuda")]
    for sibling in operands.within(*attributes_of(link.holder).values()):
        is_placed = sibling.device == evidence.strays.wanted
        stack = sibling.origin.root.stack if sibling.origin and is_placed else []
        if move := innermost_user([position for position in stack if position.code in movers]):
            text = f"this moves the object's other tensors, but not `{link.attribute}`"
            remark = Remark(RemarkKind.SIBLING_MOVED, "a tensor that is not named here stays", move.place)
            group = (type(link.holder), link.attribute)
            return Cause(Code.INPUT_NOT_MOVED, move.place, text, [remark], group=group)
    return None


def _split_by_device_map(evidence: Evidence) -> Cause | None:
    """The running module's layers are on several GPUs, and nothing moves what passes between them."""
    failure, stray = evidence.failure, evidence.stray
    if not (failure.module_calls and stray):
        return None
    variables = failure.module_calls[-1].f_locals
    module, inputs = variables["self"], operands.within(variables.get("args"))
    gpus = {device for layer in module.modules() for device in offloading.devices_of(layer)}
    source = evidence.holding.tensor if evidence.holding else None
    is_from_weight = is_a(source, torch.nn.Parameter) and source is not stray.value
    is_passing_through = is_from_weight or any(given.value is stray.value for given in inputs)
    if len(gpus) < 2 or not is_passing_through:
        return None
    maps = source_clues.calls_to(failure, "infer_auto_device_map")
    maps = maps or source_clues.calls_to(failure, "dispatch_model", keyword="device_map")
    if len(maps) != 1:
        return None
    text = f"this map spreads one `{type(module).__name__}` over several GPUs"
    return Cause(Code.WRONG_GPU, maps[0].place, text, [advice(_KEEP_BLOCKS_WHOLE)])
