"""What a user can do, in their own code, about a bug in a library."""

from samedevice.model.codes import Code
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence

_ON_CPU = "give this call its tensors and modules on the CPU, and move the result back"
_IN_FLOAT32 = 'make this call with float32 tensors, under `torch.autocast("cuda", enabled=False)`'
_WITHOUT_REPLICAS = "use `DistributedDataParallel`, or one GPU, in place of `DataParallel`"

_BY_CODE = {
    Code.CONSTANT_OVERFLOW: _IN_FLOAT32,
    Code.HALF_OVERFLOW: _IN_FLOAT32,
    Code.UNEXPECTED_HALF: _IN_FLOAT32,
    Code.REPLICA_CLOSURE: _WITHOUT_REPLICAS,
    Code.REPLICA_PARAMETERS: _WITHOUT_REPLICAS,
    Code.NONDETERMINISTIC_OPERATOR: "pass `warn_only=True` to `torch.use_deterministic_algorithms`",
    Code.OFFLOADED_WEIGHT: "give the module of that weight a GPU in the `device_map`",
}


def describe(cause: Cause, evidence: Evidence, *, is_result: bool) -> str:
    """`cause` is the one in the library. `is_result` says that the library has returned the stray."""
    way = _way(cause, evidence, is_result)
    return f"See whether a later release mends this, and report it if none does. Until then, {way}."


def _way(cause: Cause, evidence: Evidence, is_result: bool) -> str:
    held = evidence.holding.name if evidence.holding and evidence.holding.owner else None
    device = evidence.strays.wanted
    match cause.code:
        case Code.LEFT_BEHIND_ATTRIBUTE | Code.STALE_COPY | Code.MOVED_PARAMETER if held:
            return f"move it yourself after the module: `{held} = {held}.to(device)`"
        case Code.UNREGISTERED_MODULE if held:
            return f"move the layer yourself: `{held.rpartition('.')[0] or held}.to(device)`"
        case Code.STALE_DEVICE:
            name = f"{evidence.holders.name_of(cause.owner)}.{cause.attribute}"
            return f"set it yourself: `{name} = torch.device(device)`"
        case Code.WRONG_GPU if device:
            return f'make this call under `torch.cuda.device("{device}")`'
        case Code.FACTORY_WITHOUT_DEVICE | Code.INPUT_NOT_MOVED | Code.MOVED_TO_CPU if is_result:
            return "move what the library returns: `result = result.to(device)`"
        case Code.FACTORY_WITHOUT_DEVICE | Code.CREATED_AFTER_MOVE if _obeys_default_device(evidence):
            return f'make this call under `with torch.device("{device}"):`, which puts new tensors there'
    return _BY_CODE.get(cause.code, _ON_CPU)


def _obeys_default_device(evidence: Evidence) -> bool:
    """The constructors from before `torch.tensor`, such as `torch.FloatTensor`, do not."""
    return evidence.origin is not None and not evidence.origin.root.function.endswith("Tensor")
