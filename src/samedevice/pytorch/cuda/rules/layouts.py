"""Results that CUDA's kernel lays out in memory otherwise than the CPU's, so that `view` may tell.

For plain arguments the two agree, but for the few results in `_ALWAYS`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch.cuda.rules import batch_norm
from samedevice.pytorch.engine import cudnn, memory_order
from samedevice.pytorch.engine.memory_order import format_of
from samedevice.pytorch.engine.operator_call import OperatorCall, family_of
from samedevice.pytorch.engine.stand_ins.invocation import Invocation, overload
from samedevice.pytorch.engine.stand_ins.registry import checks, wraps

# Gives a call's result the layout that it has on CUDA.
Layout = Callable[[Invocation, Tensor], Tensor]


def _contiguous(_call: Invocation, result: Tensor) -> Tensor:
    return result.contiguous()


def _like(name: str) -> Layout:
    return lambda call, result: memory_order.in_order_of(call.arguments[name], result)


def _in_format_of(name: str) -> Layout:
    return lambda call, result: memory_order.in_format(result, format_of(call.arguments[name]))


def _convolution(call: Invocation, result: Tensor) -> Tensor:
    """cuDNN gives channels-last if the image or the weight is so. Other kernels never do."""
    image, weight = call.input, call.weight
    if result.dim() != image.dim():  # a gradient that nobody asked for, as the CPU's kernel left it
        return result
    is_padded_much = any(
        padding >= step for padding, step in zip(call.output_padding, call.stride, strict=False)
    )
    if not cudnn.takes(image.dtype) or is_padded_much or image.dtype == torch.double:
        return result.contiguous()
    if image.dim() == 3:  # it is made contiguous, and both are given a height of one
        order = (0, 2, 1) if _is_channels_last(weight.unsqueeze(2)) else (0, 1, 2)
        return memory_order.in_order(result, order)
    model = image if _is_channels_last(image) else weight
    return memory_order.in_format(result, format_of(model))


def _is_channels_last(tensor: Tensor) -> bool:
    return format_of(tensor) != torch.contiguous_format


def _batch_norm(call: Invocation, result: Tensor) -> Tensor:
    if batch_norm.uses_cudnn(call):
        return memory_order.in_format(result, format_of(call.input))
    return memory_order.in_order_of(call.input, result)


def _batch_norm_backward(call: Invocation, result: Tensor) -> Tensor:
    image, memory_format = call.input, format_of(call.input)
    has_no_gaps = image.is_contiguous(memory_format=memory_format)
    if call.train and (has_no_gaps or batch_norm.suits_cudnn(image, call.weight)):
        return memory_order.in_format(result, memory_format)
    return result.contiguous()


def _is_one_transform(dims: list[int]) -> bool:
    """If not, cuFFT transforms the last of the dimensions by itself, and the layout shows it."""
    return len(dims) <= 3 and dims[:2] != [0, 1]


def _from_real(call: Invocation, result: Tensor) -> Tensor:
    if _is_one_transform(call.dim) or not call.onesided or result.dtype == torch.complex32:
        return result
    return torch._fft_c2c(call.run(dim=call.dim[-1:]), call.dim[:-1], call.normalization, True)


def _to_real(call: Invocation, result: Tensor) -> Tensor:
    if _is_one_transform(call.dim) or result.dtype == torch.half:
        return result if call.self.is_contiguous() else call.run(self=call.self.contiguous())
    return call.run(
        self=torch._fft_c2c(call.self, call.dim[:-1], call.normalization, False), dim=call.dim[-1:]
    )


_ALWAYS_CONTIGUOUS = """
    native_group_norm native_group_norm_backward _fused_rms_norm_backward channel_shuffle roll
    reflection_pad2d reflection_pad3d replication_pad2d replication_pad3d max_unpool2d max_unpool3d
    reflection_pad2d_backward reflection_pad3d_backward replication_pad2d_backward replication_pad3d_backward
"""

# By family, the layouts of the first results. None leaves the CPU's.
_UNLESS_PLAIN: dict[str, tuple[Layout | None, ...]] = {
    **dict.fromkeys(_ALWAYS_CONTIGUOUS.split(), (_contiguous,)),
    "_convolution": (_convolution,),
    "convolution_backward": (_convolution, _convolution),
    **dict.fromkeys(("native_batch_norm", "_native_batch_norm_legit"), (_batch_norm,)),
    "native_batch_norm_backward": (_batch_norm_backward,),
    "native_dropout_backward": (_in_format_of("grad_output"),),
    "log_sigmoid_forward": (_like("self"),),
}
_ALWAYS: dict[str, tuple[Layout | None, ...]] = {
    "_linalg_svd": (None, None, _contiguous),
    "_fft_r2c": (_from_real,),
    "_fft_c2r": (_to_real,),
}
_LAYOUTS = _UNLESS_PLAIN | _ALWAYS


def _may_differ(call: OperatorCall) -> bool:
    makes_results = not any(returned.alias_info for returned in overload(call.operator)._schema.returns)
    return makes_results and (call.family in _ALWAYS or not all(tensor.plain for tensor in call.tensors))


@wraps(*_LAYOUTS, when=_may_differ)
def _lay_out(call: Invocation) -> Any:
    returned = call.run()
    results = list(returned) if isinstance(returned, tuple) else [returned]
    for number, layout in enumerate(_LAYOUTS[family_of(call.operator)]):
        if layout and (result := results[number]) is not None and result.numel():
            results[number] = memory_order.noting_change(result, layout(call, result))
    return tuple(results) if isinstance(returned, tuple) else results[0]


@checks("channel_shuffle", when=lambda call: not call.tensors[0].plain)
def _check_viewed_as_groups(call: Invocation) -> None:
    """A gradient is let through. If it is a sum, its layout depends on the order of autograd's threads."""
    if call.self.dim() > 2 and torch._C._current_autograd_node() is None:
        memory_order.require_view(call.self, *call.self.shape[:2], -1)
