"""Whole recurrent layers, as cuDNN runs them. These stand above autograd, and get the GPU tensors."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from samedevice.pytorch import engine_errors, gpu, releases
from samedevice.pytorch.engine import cudnn, memory_order
from samedevice.pytorch.engine.dtype_groups import cpp_name
from samedevice.pytorch.engine.stand_ins import within_cudnn
from samedevice.pytorch.engine.stand_ins.invocation import overload
from samedevice.pytorch.engine.stand_ins.registry import ANY_GPU, also_route, stands_in_for

_LAYERS = [f"{kind}.{form}" for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu") for form in ("input", "data")]
_ONEDNN_LSTM = 2
_NO_DOUBLE_BACKWARD = (
    "the derivative for '_cudnn_rnn_backward' is not implemented. Double backwards is not supported for "
    "CuDNN RNNs due to limitations in the CuDNN API. To run double backwards, please disable the CuDNN "
    "backend temporarily while running the forward pass of your RNN. For example: \n"
    "with torch.backends.cudnn.flags(enabled=False):\n    output = model(inputs)"
)


def _as_half(tensor: Tensor) -> Tensor:
    return tensor.half() if tensor.is_floating_point() else tensor


def _layer(name: str, *args: Any) -> tuple[Tensor, ...]:
    """Run a layer as cuDNN would: in float16 under autocast, and with its refusals."""
    sequence = args[0]
    uses_cudnn = _suits_cudnn(sequence)
    if uses_cudnn and torch.is_autocast_enabled() and sequence.dtype != torch.double:
        args = tree_map_only(Tensor, _as_half, args)
        with torch.autocast("cuda", enabled=False):
            return _layer(name, *args)
    is_packed = name.endswith(".data")
    state, weights = args[2:4] if is_packed else args[1:3]
    state = [state] if isinstance(state, Tensor) else state
    if not uses_cudnn:
        return compute(name, *args)
    _check_for_cudnn(sequence, state, weights)
    with within_cudnn.running_layer():
        results = compute(name, *args)
    if _is_ordinary(sequence):
        _limit_backward(results, [*weights, sequence, *state], training=args[-2 if is_packed else -3])
    return results


def compute(name: str, *args: Any) -> tuple[Tensor, ...]:
    """Run a layer, named as in `lstm.input`, by the quickest kernels that the CPU has."""
    if name == "lstm.input" and _suits_onednn(*args[:3]):
        return _onednn_lstm(*args)
    return overload(f"aten::{name}")._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args)


def _suits_cudnn(sequence: Tensor) -> bool:
    is_enabled = cudnn.takes(sequence.dtype) and sequence.is_cuda
    return is_enabled and sequence.dtype in releases.CUDNN_RNN_DTYPES and sequence.numel() > 0


def _is_ordinary(tensor: Tensor) -> bool:
    """False for the fake tensors with which a program is traced, and for other subclasses."""
    return not torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)


def _check_for_cudnn(sequence: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor]) -> None:
    if any(map(torch._C._functorch.is_gradtrackingtensor, (sequence, *state, *weights))):
        raise engine_errors.refusal(NotImplementedError("Cannot access storage of TensorWrapper"))
    if not _are_alike(sequence, *state, *weights):
        for role, tensors in (("hidden", state), ("parameter", weights)):
            for tensor in tensors:
                _require_beside(sequence, role, tensor)
    for weight in weights:
        if not weight.is_contiguous():
            memory_order.require_view(weight, -1)
    for name, part in zip(("hx", "cx"), state, strict=False):
        if not part.is_contiguous():
            raise engine_errors.refusal(RuntimeError(f"rnn: {name} is not contiguous"))


def _are_alike(*tensors: Tensor) -> bool:
    """Whether they have one device and one dtype."""
    return len({(tensor.device, tensor.dtype) for tensor in tensors}) == 1


def _require_beside(sequence: Tensor, role: str, tensor: Tensor) -> None:
    if tensor.device != sequence.device:
        devices = sequence.device, tensor.device
        found = f"at the same device, found input tensor at {devices[0]} and {role} tensor at {devices[1]}"
    elif tensor.dtype != sequence.dtype:
        dtypes = cpp_name(sequence.dtype), cpp_name(tensor.dtype)
        found = f"the same dtype, found input tensor with {dtypes[0]} and {role} tensor with {dtypes[1]}"
    else:
        return
    raise engine_errors.refusal(RuntimeError(f"Input and {role} tensors are not {found}"))


def pack_weights(weights: Sequence[Tensor], *_description: object) -> Tensor:
    """Move a layer's weights into one block, as cuDNN wants them: the matrices, and then the biases.

    So on a GPU they share their storage, which `safetensors` and `torch.save` can tell.
    """
    ordered = sorted(weights, key=lambda weight: -weight.dim())
    for weight in ordered:
        if not weight.is_contiguous():
            memory_order.require_view(weight, -1)
    with torch._C._DisableFuncTorch():  # the weights outlive a transform that is running
        block = torch.cat([weight.view(-1) for weight in ordered])
        for weight, part in zip(ordered, block.split([weight.numel() for weight in ordered]), strict=True):
            weight.data = part.view_as(weight)  # autograd must not count this as a write
    return block


def _limit_backward(results: Sequence[Tensor], inputs: Sequence[Tensor], *, training: bool) -> None:
    """Have the backward pass refused in eval mode, and a second one in any mode."""
    anchors = [tensor for tensor in inputs if tensor.requires_grad]
    for node in filter(None, (result.grad_fn for result in results)):
        if not training:
            node.register_prehook(_refuse_backward)
        if anchors and not torch._C._are_functorch_transforms_active():
            node.register_prehook(functools.partial(_mark_gradients, anchors, node._sequence_nr()))


def _refuse_backward(_gradients: object) -> None:
    engine_errors.refuse_unless_waived(RuntimeError("cudnn RNN backward can only be called in training mode"))


def _mark_gradients(anchors: list[Tensor], forward_node: int, gradients: Sequence[Tensor | None]) -> Any:
    if not torch.is_grad_enabled():  # it is on within a backward pass that creates a graph
        return None
    marked = [None if gradient is None else _Identity.apply(gradient, *anchors) for gradient in gradients]
    for gradient in marked:
        if gradient is not None:
            gradient.grad_fn.register_prehook(functools.partial(_refuse_double_backward, forward_node))
    return tuple(marked)


def _refuse_double_backward(forward_node: int, _gradients: object) -> None:
    engine_errors.refuse_unless_waived(NotImplementedError(_NO_DOUBLE_BACKWARD), forward_node)


class _Identity(torch.autograd.Function):
    """Passes a gradient on. The anchors put this in the way of a backward pass to any of them."""

    @staticmethod
    def forward(_context: Any, gradient: Tensor, *_anchors: Tensor) -> Tensor:
        return gradient.view_as(gradient)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient, *(None for _ in context.needs_input_grad[1:])


def _suits_onednn(sequence: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor]) -> bool:
    """Whether the CPU's kernel for a whole sequence can run. It is several times faster than stepping."""
    return (
        torch.backends.mkldnn.is_available()
        and _is_ordinary(sequence)
        and not gpu.is_under_autocast()
        and sequence.numel() > 0
        and state[0].shape == state[1].shape
        and sequence.dtype == torch.float
        and _are_alike(sequence, *state, *weights)
        and not torch._C._are_functorch_transforms_active()
    )


def _onednn_lstm(
    sequence: Tensor,
    state: Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    drop: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    sequence = (sequence.transpose(0, 1) if batch_first else sequence).contiguous()
    # A run is one direction of one layer.
    directions = 2 if bidirectional else 1
    weights_per_run, width = 4 if has_biases else 2, state[0].size(2)
    finals = []
    for layer in range(layers):
        outputs = []
        for run in range(layer * directions, (layer + 1) * directions):
            own = [
                weight.contiguous() for weight in weights[run * weights_per_run : (run + 1) * weights_per_run]
            ]
            own += [] if has_biases else [torch.zeros_like(weight) for weight in own]
            start = (part[run].contiguous() for part in state)
            options: tuple[object, ...] = (
                run % directions == 1,
                [],
                _ONEDNN_LSTM,
                width,
                layers,
                has_biases,
                bidirectional,
                batch_first,
                train,
            )
            output, *final, _workspace = torch.mkldnn_rnn_layer(sequence, *own, *start, *options)
            outputs.append(output)
            finals.append(final)
        sequence = torch.cat(outputs, -1) if bidirectional else outputs[0]
        if layer < layers - 1:
            sequence = torch.dropout(sequence, drop, train)
    hidden, cell = map(torch.stack, zip(*finals, strict=True))
    return sequence.transpose(0, 1) if batch_first else sequence, hidden, cell


also_route("mkldnn_rnn_layer", "mkldnn_rnn_layer_backward", keys=ANY_GPU)  # see core/recurrent.cpp
# Inference mode passes over autograd's key.
also_route(*_LAYERS, keys=("AutogradCUDA", "CUDA"))
for _name in _LAYERS:
    stands_in_for(_name, keys=("AutogradCUDA", "CUDA"))(functools.partial(_layer, _name))
