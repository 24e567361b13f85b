"""Making a failed call as the program meant it: one function for each `Recovery`."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch

from samedevice.model.devices import CPU
from samedevice.pytorch import gpu
from samedevice.pytorch.diagnose import offloading, refusals
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.other_cards import passing_cards
from samedevice.pytorch.diagnose.refusals.record import Recovery
from samedevice.pytorch.keep_going import conversions, other_cards, relocation, scripts
from samedevice.pytorch.objections import Ground
from samedevice.pytorch.tracking import failed_call, operands
from samedevice.pytorch.tracking.failed_call import FailedCall
from samedevice.runtime.objects import is_a

# Makes a failed call, and returns its result. It serves for the call's repeats, so it keeps no tensor.
Retry = Callable[[FailedCall], Any]


def choose(evidence: Evidence) -> Retry | None:
    """The way to make a failure's call again, or None if its error must be raised."""
    call, recovery = evidence.failure.call, refusals.of(evidence.failure.code).recovery
    if not call:
        return None
    if recovery is Recovery.GATHER_OPERANDS:
        return _choose_for_mismatch(evidence, call)
    if call.objection:
        return None if call.objection.ground is Ground.NONSENSE else _waive
    if not call.is_repeatable:
        return None
    match recovery:
        case Recovery.NONE:
            return None
        case Recovery.COPY_STRAYS_TO_CPU if evidence.failure.reading.about_pinning:
            return _leave_unpinned
        case Recovery.COPY_STRAYS_TO_CPU:
            return functools.partial(_copy_to_cpu, {stray.name for stray in evidence.strays.operands})
        case Recovery.RUN_ON_CPU if evidence.failure.reading.about_autocast:
            return conversions.widen
        case Recovery.RUN_ON_CPU:
            return functools.partial(relocation.run_on, CPU)
        case Recovery.RUN_BESIDE_GENERATOR:
            return _run_beside_generator
        case Recovery.USE_LAST_GPU:
            return _use_last_gpu
        case Recovery.CONSTRUCT_THEN_MOVE:
            return _construct_then_move
        case Recovery.WIDEN:
            return conversions.widen
        case Recovery.CLAMP_CONSTANTS:
            return conversions.clamp_constants
        case Recovery.ALLOW_MATH_KERNEL:
            return _allow_math_kernel
        case Recovery.RUN_ON_NEWER_CARD:
            passing = passing_cards(evidence.failure)
            return functools.partial(other_cards.run_as, passing[0]) if passing else None
        case Recovery.OVERLOOK_BUILD:
            return other_cards.overlook_build
        case Recovery.USE_MPS:
            return other_cards.use_mps
        case Recovery.NARROW_DOUBLES:
            return other_cards.narrow_doubles
        case Recovery.MAKE_CONTIGUOUS:
            return conversions.make_contiguous
        case Recovery.AVERAGE_STRAYS:
            return functools.partial(conversions.average, {stray.name for stray in evidence.strays.operands})
        case Recovery.LOAD_OFFLOADED:
            modules = [value for value in evidence.holders.objects if any(offloading.weights_of(value))]
            return functools.partial(conversions.load_offloaded, list(map(weakref.ref, modules)))


def _choose_for_mismatch(evidence: Evidence, call: FailedCall) -> Retry | None:
    if call.name == failed_call.TORCHSCRIPT:
        return scripts.choose(evidence, call)
    if not evidence.stray or not evidence.strays.wanted:
        return None
    if call.name == failed_call.BACKWARD:  # once a node has run, the pass cannot be made again
        return _move_grad_outputs if evidence.failure.autograd_node is None else None
    if call.name == failed_call.GROUP_BY_DEVICE:
        return _move_optimizer_state
    if call.name == "set_":
        return _adopt_storage
    return functools.partial(relocation.gather, evidence.stray.device, evidence.strays.wanted)


def _waive(_call: FailedCall) -> None:
    """Our stand-in for a library computes what the library's own kernels refuse."""


def _leave_unpinned(call: FailedCall) -> Any:
    return call.args[0]


def _copy_to_cpu(parameters: set[str], call: FailedCall) -> Any:
    strays = [operand for operand in operands.of_call(call) if operand.name in parameters]
    return relocation.call_with_copies(call, strays, CPU)


def _allow_math_kernel(call: FailedCall) -> Any:
    torch.backends.cuda.enable_math_sdp(True)
    try:
        return call.function(*call.args, **call.kwargs)
    finally:
        torch.backends.cuda.enable_math_sdp(False)


def _run_beside_generator(call: FailedCall) -> Any:
    generator = next(operand for operand in operands.of_call(call) if operand.is_generator)
    return relocation.run_on(generator.device, call)


def present_gpu(device: Any) -> Any:
    """`device`, or the last GPU if it names or numbers one beyond that."""
    if gpu.is_apples():
        return other_cards.mps_for_cuda(device)
    last = torch.cuda.device_count() - 1
    if type(device) is int:
        return min(device, last)
    if operands.is_gpu_name(device) and (torch.device(device).index or 0) > last:
        return torch.device("cuda", last)
    return device


def _use_last_gpu(call: FailedCall) -> Any:
    numbers_are_gpus = call.name in ("to", "cuda")
    args = [
        value if type(value) is int and not numbers_are_gpus else present_gpu(value) for value in call.args
    ]
    kwargs = {name: present_gpu(value) if name == "device" else value for name, value in call.kwargs.items()}
    return call.function(*args, **kwargs)


def _construct_then_move(call: FailedCall) -> Any:
    """Make `torch.FloatTensor(data, device=...)`, `torch.FloatTensor(gpu_tensor)` or `tensor.new(...)`."""
    receiver = call.args[:1] if call.name == "new" else ()
    source = next((value for value in call.args[len(receiver) :] if is_a(value, torch.Tensor)), None)
    if source is None:
        return call.function(*call.args).to(call.kwargs["device"])
    empty = call.function(*receiver)
    return source.to(
        call.kwargs.get("device") or (empty.device if gpu.is_on_gpu(empty) else source.device), empty.dtype
    )


def _adopt_storage(call: FailedCall) -> Any:
    """Make `tensor.set_(source)`, after moving the tensor beside its new storage."""
    tensor, source = (operand.value for operand in operands.of_call(call)[:2])
    tensor.data = torch.empty(0, dtype=tensor.dtype, device=source.device)
    return call.function(*call.args, **call.kwargs)


def _move_optimizer_state(call: FailedCall) -> Any:
    """Move each parameter's state beside it. That lasts, as the optimizer updates the call's result."""
    parameters, *state_lists = call.args[0]
    for tensors in state_lists:
        for parameter, tensor in zip(parameters, tensors or (), strict=False):
            if tensor is None:
                continue
            is_step_count = tensor.is_cpu and tensor.dim() == 0 and parameter.dim() > 0
            if not is_step_count:
                tensor.data = tensor.data.to(parameter.device)
    return call.function(*call.args, **call.kwargs)


def _move_grad_outputs(call: FailedCall) -> Any:
    engine, outputs, gradients, *rest = call.args
    moved = tuple(
        None if gradient is None else gradient.to(output.device)
        for output, gradient in zip(outputs, gradients, strict=True)
    )
    return call.function(engine, outputs, moved, *rest, **call.kwargs)
