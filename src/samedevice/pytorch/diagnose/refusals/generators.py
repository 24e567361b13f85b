"""A random operator was given a generator for another device."""

from samedevice.model.codes import Code
from samedevice.model.devices import CPU
from samedevice.model.findings import note
from samedevice.pytorch import gpu, messages
from samedevice.pytorch.diagnose import headline
from samedevice.pytorch.diagnose.causes import source_clues
from samedevice.pytorch.diagnose.causes.cause import Cause, unknown_cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.refusals.record import Recovery, Refusal
from samedevice.pytorch.diagnose.strays import LazyHolders, Strays


def _find_strays(failure: Failure, _holders: LazyHolders) -> Strays:
    generators = [operand for operand in failure.operands if operand.is_generator]
    tensor = next((operand for operand in failure.operands if operand.is_tensor), None)
    _found, expected = failure.reading.devices
    if expected.is_cpu:
        return Strays(generators, CPU, tensor)
    return Strays(generators, tensor.device if tensor else gpu.current(), tensor)


def _find_cause(evidence: Evidence) -> Cause:
    made = evidence.origin.made if evidence.origin else None
    made_by_user = made is not None and made.stack[-1].user
    if not made_by_user and evidence.strays.wanted != CPU:
        setter = source_clues.only_call(evidence.failure, "set_default_device", "set_default_tensor_type")
        if setter:
            remarks = [note("the default device applies to new tensors, but not to generators")]
            return Cause(Code.GENERATOR_DEVICE, setter, "this makes the GPU the default device", remarks)
    if not evidence.stray:
        return unknown_cause(Code.GENERATOR_DEVICE)
    device = evidence.stray.device.in_words
    if made:
        return Cause(Code.GENERATOR_DEVICE, made.place, f"it was made here, for {device}", stack=made.stack)
    # One of PyTorch's own, as `torch.manual_seed` returns.
    place = source_clues.assignment_to(evidence.holding.name, evidence.failure) if evidence.holding else None
    return Cause(Code.GENERATOR_DEVICE, place, f"this generator is for {device}")


GENERATOR_DEVICE = Refusal(
    code=Code.GENERATOR_DEVICE,
    is_confirmed=lambda failure: messages.speaks_of_gpu(str(failure.error)),
    find_strays=_find_strays,
    find_cause=_find_cause,
    headline=headline.about_stray,
    recovery=Recovery.RUN_BESIDE_GENERATOR,
)
