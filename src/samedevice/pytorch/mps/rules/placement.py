"""Where each operator's tensors may be.

MPS has none of the checks that torchgen writes for CUDA. Elementwise operators have TensorIterator's, a few
others have their own, and the rest fail when they hand a CPU tensor to Metal.
"""

import torch

from samedevice.pytorch import releases
from samedevice.pytorch.engine import combinators
from samedevice.pytorch.engine.combinators import (
    PlacementStep,
    beside,
    excused,
    iterator,
    on_cpu,
    scalar_on_cpu,
)
from samedevice.pytorch.engine.operator_call import OperatorCall, Refused
from samedevice.pytorch.engine.stand_ins.invocation import overload

NO_PLACEHOLDER = "Placeholder storage has not been allocated on MPS device!"

_INDICES = "indices should be either on cpu or on the same device as the indexed tensor ({anchor})"
_MASK = "expected self and mask to be on the same device, but got mask on {stray} and self on {anchor}"
_CAT = "torch.cat(): all input tensors must be on the same device. Received {anchor} and {stray}"


def _elementwise(call: OperatorCall) -> OperatorCall:
    """Most take 0-dim CPU tensors among their inputs. Which do not is not known, so all are let through."""
    scalars = [tensor for tensor in call.tensors if tensor.cpu_scalar and not tensor.written]
    return iterator()(call.without(scalars))


def _handed_to_metal(call: OperatorCall) -> OperatorCall:
    """A kernel is given a CPU scalar by value, and returns before it looks at an empty tensor."""
    strays = [tensor for tensor in call.tensors if not tensor.on_gpu]
    if any(tensor.written or not (tensor.zero_dim or tensor.empty) for tensor in strays):
        is_hand_written = call.family in releases.MPS_KERNELS_IN_METAL
        raise Refused("Passed CPU tensor to MPS op" if is_hand_written else NO_PLACEHOLDER)
    return call.without(strays)


def _product(*names: str) -> PlacementStep:
    def step(call: OperatorCall) -> OperatorCall:
        # The result is made beside the first tensor, and is checked first.
        strays = ["out"] * (not call.tensors[0].on_gpu) + [
            each.name for each in call.tensors if not each.on_gpu
        ]
        if strays:
            position = ("out", *names).index(strays[0])
            raise Refused(
                f"Tensor for argument #{position} '{strays[0]}' is on CPU, but expected it to be on GPU "
                f"(while checking arguments for {call.family})"
            )
        return call

    return step


def _convolution(call: OperatorCall) -> OperatorCall:
    (image,), (weight,) = call.named("input"), call.named("weight")
    if not image.on_gpu and weight.on_gpu:
        raise Refused(
            f"slow_conv2d_forward_mps: input(device='cpu') and weight(device={weight.device}')  "
            "must be on the same device"
        )
    for tensor in call.named("weight", "bias"):
        if (tensor.device, tensor.dtype) != (image.device, image.dtype):
            types = f"Input type ({image.legacy_type}) and {tensor.name} type ({tensor.legacy_type})"
            raise Refused(f"{types} should be the same")
    return call


def _concatenation(call: OperatorCall) -> OperatorCall:
    """An empty tensor is passed over, but the result is made beside the first tensor even so."""
    first, *others = call.named("tensors")
    call = call.without([tensor for tensor in others if tensor.empty and tensor != first])
    stray = next((tensor for tensor in call.tensors if tensor.device != first.device), None)
    if stray and "cat" in releases.MPS_KERNELS_IN_METAL:
        raise Refused("Passed CPU tensor to MPS op")
    if stray:
        raise Refused(_CAT.format(anchor=first.device, stray=stray.device))
    return call


def _dot(call: OperatorCall) -> OperatorCall:
    if call.spans_devices:
        found = ", ".join(str(tensor.device) for tensor in call.tensors[:2])
        raise Refused(f"Expected all tensors to be on the same device. Found: {found}")
    return call


# By family.
_STEPS: dict[str, list[PlacementStep]] = {
    "copy": [excused("src")],
    "copy_sparse_to_sparse": [excused("src")],
    "fill": [excused("value")],
    "bernoulli": [on_cpu("p"), _handed_to_metal],
    "masked_fill": [scalar_on_cpu("value"), beside("self", "mask", _MASK), _handed_to_metal],
    "index": [on_cpu("indices"), beside("self", "indices", _INDICES), _handed_to_metal],
    "_index_put_impl": [excused("indices"), combinators.scalar_anywhere("values"), iterator()],
    "mm": [_product("self", "mat2")],
    "addmm": [_product("self", "mat1", "mat2")],
    "dot": [_dot],
    "vdot": [_dot],
    "cat": [_concatenation],
    "_convolution": [_convolution],
    **{
        name: [excused("input_lengths", "target_lengths", "targets")]
        for name in ("_ctc_loss", "_ctc_loss_backward")
    },
}


def check(call: OperatorCall) -> OperatorCall:
    """Refuse the call as MPS would, or return it with only the tensors that decide where it runs."""
    if call.generator and call.generator.is_cpu:
        raise Refused("Expected a 'mps' device type for generator but found 'cpu'")
    if not call.spans_devices:
        return _convolution(call) if call.family == "_convolution" else call
    if not call.operator.startswith("aten::"):
        return iterator()(combinators.without_numbers_from_cpu(call))
    is_elementwise = torch.Tag.pointwise in overload(call.operator).tags or call.family == "floor_divide"
    for step in _STEPS.get(call.family, [_elementwise if is_elementwise else _handed_to_metal]):
        call = step(call)
    return call
